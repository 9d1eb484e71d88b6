// What the ggml module offers the program. It is linked against ggml, and the program is not: so the program
// starts, and serves from the CPU, even where ggml or a GPU's driver is missing. Whatever else the module
// needs of Quoll, it finds in the program.
#pragma once

#include "backend/gpu/gpu_backend.h"
#include "backend/vision.h"

namespace quoll {

struct GpuModule {
  void (*start)();  // once, before the others; throws if ggml cannot be used
  decltype(quoll::list_devices)* list_devices;
  decltype(make_gpu_backend)* make_backend;
  decltype(make_gpu_vision)* make_vision;
};

}  // namespace quoll

extern "C" const quoll::GpuModule quoll_gpu_module;
