#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "backend/ggml/allocator.h"
#include "backend/ggml/graph.h"
#include "backend/gpu/sizes.h"

namespace quoll::ggml {

// Records a pass's operations and runs them as one graph. A graph is built once, and runs again whenever
// the same operations are recorded for a batch of the same shape.
class Runner {
 public:
  using Key = std::vector<size_t>;
  using Build = std::function<void(Graph& graph)>;

  // `mutex` is held while work is handed to the device.
  Runner(const Device& device, size_t threads, std::shared_ptr<std::mutex> mutex);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  ggml_backend_t backend() const { return backend_.get(); }

  // Sets memory aside for the intermediate results of any graph. The plan allows `leeway` more.
  void reserve(uint64_t bytes, uint64_t leeway, std::vector<Tensor> homes);

  // Forgets what was recorded. `shape` must tell apart any two batches whose graphs differ.
  void begin(Key shape, size_t rows);

  // `name` is a literal, and `details` tell this call apart from others of that name.
  template <class... Details>
  void record(const char* name, Build build, Details... details) {
    key_.insert(key_.end(), {reinterpret_cast<size_t>(name), static_cast<size_t>(details)...});
    steps_.push_back(std::move(build));
  }

  enum class Then { kMore, kEnd };  // of the pass
  void start(Then then);            // returns at once, where the device allows
  void wait();                      // throws if the work failed

 private:
  struct Built {
    Owned<ggml_context> context;
    ggml_cgraph* nodes = nullptr;
    uint64_t generation = 0;  // of its memory
    uint64_t last_used = 0;
  };

  Built build(Then then);
  void make_room();

  Owned<ggml_backend> backend_;
  DeviceKind kind_;
  Allocator allocator_;
  std::shared_ptr<std::mutex> mutex_;
  uint64_t planned_bytes_ = 0;
  std::vector<Tensor> homes_;

  Key shape_, key_;
  size_t rows_ = 0;
  std::vector<Build> steps_;
  std::map<Key, Built> graphs_;
  uint64_t clock_ = 0;
};

}  // namespace quoll::ggml
