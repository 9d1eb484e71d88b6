#include "backend/ggml/runner.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "backend/ggml/graph_rules.h"
#include "base/error.h"
#include "base/units.h"

namespace quoll::ggml {
namespace {

// A bound on the tensors that one operation makes, and that it adds for each number in the batch's shape.
constexpr size_t kTensorsPerStep = 64, kTensorsPerNumber = 8;

// For the descriptions of the graphs that are kept. One of the 35B takes about 1.5 MB.
constexpr size_t kKeptBytes = size_t{48} << 20;

Owned<ggml_backend> start_device(const std::string& name, size_t threads) {
  if (is_broken()) throw Error(Code::kSystem, "ggml has failed before. Restart Quoll to use a GPU again.");
  ggml_backend_dev_t device = find_device(name);
  Owned<ggml_backend> backend(ggml_backend_dev_init(device, nullptr));
  if (backend == nullptr) throw Error(Code::kSystem, "ggml cannot start {}. Check its driver.", name);
  void* set_threads =
      ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), "ggml_backend_set_n_threads");
  if (set_threads != nullptr)
    reinterpret_cast<ggml_backend_set_n_threads_t>(set_threads)(backend.get(), static_cast<int>(threads));
  return backend;
}

}  // namespace

Runner::Runner(const Device& device, size_t threads, std::shared_ptr<std::mutex> mutex)
    : backend_(start_device(device.name, threads)),
      kind_(device.kind),
      allocator_(backend()),
      mutex_(std::move(mutex)) {}

Runner::~Runner() {
  try {
    wait();
  } catch (const std::exception& error) {
    spdlog::debug("The GPU did not finish: {}", error.what());
  }
}

void Runner::reserve(uint64_t bytes, uint64_t leeway, std::vector<Tensor> homes) {
  homes_ = std::move(homes);
  planned_bytes_ = bytes + leeway;
  allocator_.reserve(bytes);
}

void Runner::begin(Key shape, size_t rows) {
  wait();
  key_ = shape_ = std::move(shape);
  rows_ = rows;
  steps_.clear();
}

Runner::Built Runner::build(Then then) {
  const size_t most = (steps_.size() + 1) * (kTensorsPerStep + kTensorsPerNumber * shape_.size());
  Built built{make_context(most * ggml_tensor_overhead() + ggml_graph_overhead_custom(most, false))};
  built.nodes = ggml_new_graph_custom(built.context.get(), most, false);
  Graph graph(built.context.get(), built.nodes, homes_, rows_);
  for (const Build& step : steps_) step(graph);
  if (then == Then::kMore) graph.send_home();
  check_graph(built.nodes, ggml_backend_get_device(backend()), kind_);

  const std::lock_guard lock(*mutex_);
  allocator_.allocate(built.nodes);
  built.generation = allocator_.generation();
  if (allocator_.bytes() > planned_bytes_) {
    spdlog::warn("A pass takes {} of the GPU, and {} were planned.", format_bytes(allocator_.bytes()),
                 format_bytes(planned_bytes_));
    planned_bytes_ = allocator_.bytes();
  }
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
  wait();  // Metal forgets a failure that nobody has waited for
  key_.push_back(static_cast<size_t>(then));
  auto found = graphs_.find(key_);
  if (found == graphs_.end() || found->second.generation != allocator_.generation()) {
    Built built = build(then);
    make_room();
    spdlog::debug("A graph of {} nodes is built for {} rows.", ggml_graph_n_nodes(built.nodes), rows_);
    found = graphs_.insert_or_assign(key_, std::move(built)).first;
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
  synchronize(backend());
}

}  // namespace quoll::ggml
