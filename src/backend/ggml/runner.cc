#include "backend/ggml/runner.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/error.h"
#include "base/units.h"

namespace quoll::ggml {
namespace {

// A bound on the tensors that one operation makes, and that it adds for each number in the batch's shape.
constexpr size_t kTensorsPerStep = 64, kTensorsPerNumber = 8;

// For the descriptions of the graphs that are kept. One of the 35B takes about 1.5 MB.
constexpr size_t kKeptBytes = size_t{48} << 20;

void set_threads(ggml_backend_t backend, ggml_backend_dev_t device, size_t threads) {
  void* function =
      ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), "ggml_backend_set_n_threads");
  if (function != nullptr)
    reinterpret_cast<ggml_backend_set_n_threads_t>(function)(backend, static_cast<int>(threads));
}

void require_support(ggml_backend_t backend, ggml_cgraph* nodes) {
  for (int i = 0; i < ggml_graph_n_nodes(nodes); ++i) {
    Tensor node = ggml_graph_node(nodes, i);
    if (ggml_backend_dev_supports_op(ggml_backend_get_device(backend), node)) continue;
    std::string inputs;
    for (Tensor input : node->src)
      if (input != nullptr) inputs += fmt::format(" {}[{}]", ggml_type_name(input->type), input->ne[0]);
    throw Error(Code::kUnsupported,
                "The GPU cannot compute {} of{}. Try f16 for -ctk and -ctv, another quant or a newer ggml.",
                ggml_op_desc(node), inputs);
  }
}

}  // namespace

Runner::Runner(const std::string& device, size_t threads, std::shared_ptr<std::mutex> mutex)
    : mutex_(std::move(mutex)) {
  ggml_backend_dev_t handle = find_device(device);
  backend_.reset(ggml_backend_dev_init(handle, nullptr));
  if (backend_ == nullptr) throw Error(Code::kSystem, "ggml cannot start {}. Check its driver.", device);
  set_threads(backend(), handle, threads);
  allocator_.reset(ggml_gallocr_new(ggml_backend_dev_buffer_type(handle)));
}

Runner::~Runner() {
  try {
    wait();
  } catch (const std::exception& error) {
    spdlog::debug("The GPU did not finish: {}", error.what());
  }
}

// A graph of one large tensor makes the allocator take it all now. Later graphs fit inside.
void Runner::reserve(uint64_t bytes, uint64_t leeway, std::vector<Tensor> homes) {
  homes_ = std::move(homes);
  planned_bytes_ = bytes + leeway;
  const Owned<ggml_context> context =
      make_context(ggml_tensor_overhead() + ggml_graph_overhead_custom(1, false));
  ggml_cgraph* nodes = ggml_new_graph_custom(context.get(), 1, false);
  ggml_build_forward_expand(nodes, new_tensor(context.get(), GGML_TYPE_F32, {bytes / sizeof(float)}));
  allocate(nodes);
}

void Runner::allocate(ggml_cgraph* nodes) {
  wait();  // the memory may move
  const size_t before = ggml_gallocr_get_buffer_size(allocator_.get(), 0);
  const bool fits =
      ggml_gallocr_reserve(allocator_.get(), nodes) && ggml_gallocr_alloc_graph(allocator_.get(), nodes);
  const size_t after = ggml_gallocr_get_buffer_size(allocator_.get(), 0);
  if (!fits || after != before) graphs_.clear();
  if (!fits)
    throw Error(Code::kSystem,
                "The GPU has no room for a pass. Close other programs, or lower --ubatch-size.");
  if (after > std::max<uint64_t>(before, planned_bytes_))
    spdlog::warn("A pass takes {} of the GPU, and {} were planned.", format_bytes(after),
                 format_bytes(planned_bytes_));
}

void Runner::begin(Key shape, size_t rows) {
  wait();
  key_ = shape_ = std::move(shape);
  rows_ = rows;
  steps_.clear();
}

Runner::Built Runner::build(Then then) const {
  const size_t most = (steps_.size() + 1) * (kTensorsPerStep + kTensorsPerNumber * shape_.size());
  Built built{make_context(most * ggml_tensor_overhead() + ggml_graph_overhead_custom(most, false))};
  built.nodes = ggml_new_graph_custom(built.context.get(), most, false);
  Graph graph(built.context.get(), built.nodes, homes_, rows_);
  for (const Build& step : steps_) step(graph);
  if (then == Then::kMore) graph.send_home();
  require_support(backend(), built.nodes);
  return built;
}

void Runner::make_room() {
  size_t bytes = 0;
  for (const auto& entry : graphs_) bytes += ggml_used_mem(entry.second.context.get());
  while (bytes > kKeptBytes) {
    const auto oldest =
        std::ranges::min_element(graphs_, {}, [](const auto& entry) { return entry.second.last_used; });
    bytes -= ggml_used_mem(oldest->second.context.get());
    graphs_.erase(oldest);
  }
}

void Runner::start(Then then) {
  if (steps_.empty()) return;
  key_.push_back(static_cast<size_t>(then));
  auto found = graphs_.find(key_);
  if (found == graphs_.end()) {
    Built built = build(then);
    allocate(built.nodes);
    make_room();
    spdlog::debug("A graph of {} nodes is built for {} rows.", ggml_graph_n_nodes(built.nodes), rows_);
    found = graphs_.emplace(key_, std::move(built)).first;
  }
  found->second.last_used = ++clock_;
  key_ = shape_;
  steps_.clear();
  const std::lock_guard lock(*mutex_);
  const ggml_status status = ggml_backend_graph_compute_async(backend(), found->second.nodes);
  if (status != GGML_STATUS_SUCCESS)
    throw Error(Code::kSystem, "The GPU failed: {}. Restart Quoll, perhaps with --device none.",
                ggml_status_to_string(status));
}

void Runner::wait() {
  const std::lock_guard lock(*mutex_);
  ggml_backend_synchronize(backend());
}

}  // namespace quoll::ggml
