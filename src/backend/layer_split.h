#pragma once

#include <memory>
#include <utility>

#include "backend/backend.h"
#include "backend/joined_states.h"

namespace quoll {

// The shapes of a model's first `layers` layers, and of the rest with its heads.
std::pair<ModelShape, ModelShape> split_shape(const ModelShape& shape, size_t layers);

// The back ends of one model: its first layers may run on `front`, and everything else runs on `back`. With
// two, each buffer joins a part for each. The functions are as in Backend.
class LayerSplit final : public BufferAllocator {
 public:
  LayerSplit(std::unique_ptr<Backend> back, size_t front_layers = 0,  // NOLINT(*-explicit-*)
             std::unique_ptr<Backend> front = nullptr)
      : front_layers_(front_layers), sides_{std::move(front), std::move(back)} {}

  Backend& back() const { return *sides_[1]; }

  std::string description() const;
  std::string arithmetic() const;
  ExpertTraffic traffic() const;

  Footprint load(const ModelShape& shape, WeightMap& weights);  // gives each layer its back end and slot
  std::unique_ptr<Buffer> allocate(BufferKind kind, size_t bytes) override;

  void begin(const Batch& batch);
  void hand_over();  // ends the front's pass, and moves the residual stream to the back
  void finish();
  void replay(std::span<const Layer> layers, const Buffer& replay_buffer, size_t rows, Buffer& recurrent);

 private:
  Backend& front() const { return *sides_[0]; }

  size_t front_layers_, hidden_ = 0, rows_ = 0;
  std::array<std::unique_ptr<Backend>, 2> sides_;
  JoinedStates states_;
};

}  // namespace quoll
