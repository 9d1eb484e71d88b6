#include "backend/gpu/module.h"

#include "backend/ggml/backends.h"
#include "backend/ggml/library.h"

const quoll::GpuModule quoll_gpu_module = {quoll::ggml::start_library, quoll::ggml::devices,
                                           quoll::ggml::make_backend, quoll::ggml::make_vision};
