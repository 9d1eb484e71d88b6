#include "backend/ggml/split_experts.h"

#include <bit>

#include "backend/ggml/feed_forward.h"
#include "backend/ggml/graph_rules.h"

namespace quoll::ggml {
namespace {

// Few different numbers of uses make few different graphs. This adds a quarter at most.
size_t rounded_uses(size_t uses) { return round_up(uses, std::max<size_t>(1, std::bit_floor(uses) / 4)); }

}  // namespace

SplitExperts::SplitExperts(Gpu& gpu, const WeightMap& weights)
    : gpu_(gpu),
      shape_(gpu.model.feed_forward),
      in_(gpu.memory.floats({gpu.model.hidden, gpu.model.max_rows})),
      scores_(gpu.memory.floats({shape_.experts, gpu.model.max_rows})) {
  const Shape choices = {shape_.experts_used * gpu.model.max_rows};
  host_sum_ = gpu.memory.floats({gpu.model.hidden, gpu.model.max_rows});
  for (Tensor* indices : {&use_rows_, &use_slots_, &choice_uses_})
    *indices = gpu.memory.add(GGML_TYPE_I32, choices);
  choice_weights_ = gpu.memory.floats(choices);

  const size_t slots = std::min(gpu.budget.expert_slots, shape_.experts);
  for (size_t index = 0; index < std::min(gpu.budget.host_expert_layers, weights.layers.size()); ++index) {
    const Layer& layer = weights.layers[index];
    Cache cache{layer.experts, slots > 0 ? gpu.weights.add_stack(layer.experts, slots) : Stack(),
                ExpertSlots(shape_.experts, slots, index)};
    for (size_t i = 0; i < slots; ++i) cache.slots.fill(i, i);
    caches_.emplace(layer.router.experts, std::move(cache));
  }
}

// Runs the pass up to here, and takes the rows and their choices to RAM.
void SplitExperts::choose(const RouterWeights& router, RowsId in) {
  const size_t rows = gpu_.rows();
  const auto build = [=, this](Graph& graph) {
    graph.store(graph.get(in), graph.first(in_, {gpu_.model.hidden, rows}));
    graph.store(gpu_.times(graph, router.experts, graph.get(in)),
                graph.first(scores_, {shape_.experts, rows}));
  };
  gpu_.runner.record("route", build, router.experts, in);
  gpu_.runner.start(Runner::Then::kMore);
  gpu_.runner.wait();
  rows_.resize(rows * gpu_.model.hidden);
  host_scores_.resize(rows * shape_.experts);
  choices_.resize(rows * shape_.experts_used);
  download(in_, std::span(rows_));
  download(scores_, std::span(host_scores_));
  for (size_t row = 0; row < rows; ++row)
    choose_experts(std::span(host_scores_).subspan(row * shape_.experts, shape_.experts),
                   std::span(choices_).subspan(row * shape_.experts_used, shape_.experts_used),
                   shape_.renormalised);
}

void SplitExperts::send(Cache& cache, size_t expert) {
  const size_t slot = cache.slots.vacate();
  traffic_.bytes += gpu_.weights.replace(cache.stack, slot, cache.experts[expert]);
  cache.slots.fill(slot, expert);
}

// Gives the GPU every open choice of an expert that it has now, and starts it.
void SplitExperts::run_cached(const Cache& cache, RowsId in, RowsId sum) {
  while (record_cached(cache, in, sum) == kMaxExpertRows) {
    gpu_.runner.start(Runner::Then::kMore);
    gpu_.runner.wait();
  }
  gpu_.runner.start(Runner::Then::kMore);
}

// As many of those as one product takes. Returns their number.
size_t SplitExperts::record_cached(const Cache& cache, RowsId in, RowsId sum) {
  std::vector<int32_t> rows, slots, uses(choices_.size());
  std::vector<float> weights(choices_.size());
  for (size_t i = 0; i < choices_.size() && rows.size() < kMaxExpertRows; ++i) {
    Choice& choice = choices_[i];
    const std::optional<size_t> slot =
        choice.expert < shape_.experts ? cache.slots.slot_of(choice.expert) : std::nullopt;
    if (!slot) continue;
    uses[i] = static_cast<int32_t>(rows.size());
    weights[i] = choice.weight;
    rows.push_back(static_cast<int32_t>(i / shape_.experts_used));
    slots.push_back(static_cast<int32_t>(*slot));
    choice.expert = shape_.experts;
  }
  const size_t taken = rows.size();
  if (taken == 0) return 0;
  const size_t count = std::min({rounded_uses(taken), choices_.size(), kMaxExpertRows});
  rows.resize(count, rows.back());
  slots.resize(count, slots.back());
  upload(use_rows_, std::span(rows));
  upload(use_slots_, std::span(slots));
  upload(choice_uses_, std::span(uses));
  upload(choice_weights_, std::span(weights));
  const auto build = [=, this, &cache](Graph& graph) {
    const size_t hidden = gpu_.model.hidden, used = shape_.experts_used, all = gpu_.rows();
    Tensor inputs = ggml_get_rows(graph, graph.get(in), graph.first(use_rows_, {count}));
    Tensor results = through_experts(graph, cache.stack, inputs, graph.first(use_slots_, {1, count}));
    Tensor parts = ggml_get_rows(graph, graph.reshape(results, {hidden, count}),
                                 graph.first(choice_uses_, {used * all}));
    graph.add_to(sum, weighted_sum(graph, graph.reshape(parts, {hidden, used, all}),
                                   graph.first(choice_weights_, {1, used, all})));
  };
  gpu_.runner.record("cached experts", build, reinterpret_cast<size_t>(&cache), count, in, sum);
  return taken;
}

void SplitExperts::add(const Layer& layer, RowsId in, RowsId sum) {
  Runner& runner = gpu_.runner;
  const RouterWeights router = layer.router;
  const MlpWeights shared = layer.mlp;
  Cache& cache = caches_.at(router.experts);
  choose(router, in);
  std::vector<size_t> rows(shape_.experts);
  for (const Choice& choice : choices_) ++rows[choice.expert];
  for (size_t expert = 0; expert < rows.size(); ++expert)
    if (rows[expert] > 0) ++(cache.slots.slot_of(expert) ? traffic_.hits : traffic_.misses);

  const std::vector<size_t> busy = cache.slots.begin(rows);
  if (const std::optional<size_t> expert = cache.slots.favourite(rows); expert && busy.empty())
    send(cache, *expert);
  runner.record(
      "shared expert",
      [=, this](Graph& graph) {
        graph.add_to(sum, shared_expert(graph, gpu_, shared, router, graph.get(in)));
      },
      shared.gate, in, sum);
  run_cached(cache, in, sum);
  for (size_t first = 0; first < busy.size(); first += cache.slots.size()) {
    runner.wait();
    for (size_t i = first; i < std::min(busy.size(), first + cache.slots.size()); ++i) send(cache, busy[i]);
    run_cached(cache, in, sum);
  }

  if (std::ranges::all_of(choices_, [&](const Choice& choice) { return choice.expert == shape_.experts; }))
    return;
  host_->run(layer.experts, choices_, rows_);
  runner.wait();
  upload(host_sum_, std::span(rows_));
  runner.record(
      "host experts",
      [=, this](Graph& graph) {
        graph.add_to(sum, graph.first(host_sum_, {gpu_.model.hidden, gpu_.rows()}));
      },
      sum);
}

}  // namespace quoll::ggml
