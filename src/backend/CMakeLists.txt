quoll_library(backend
  SOURCES layer_split.cc routing.cc
          cpu/attention.cc cpu/cpu.cc cpu/cpu_backend.cc cpu/delta_net.cc cpu/expert_cache.cc cpu/feed_forward.cc
          cpu/head.cc cpu/head_copy.cc cpu/limits.cc cpu/mtp_input.cc cpu/read_pool.cc cpu/vision.cc
          cpu/weight_store.cc
          gpu/conversion.cc gpu/expert_slots.cc gpu/mirror.cc gpu/sizes.cc gpu/vision_sizes.cc
  PUBLIC quoll_kernels)

# GCC 11 does not vectorise at -O2 by itself.
set_source_files_properties(cpu/head.cc cpu/head_copy.cc PROPERTIES COMPILE_OPTIONS -ftree-vectorize)

if(QUOLL_GGML)
  add_subdirectory(ggml)
else()
  quoll_library(gpu SOURCES gpu/absent.cc PUBLIC quoll_backend)
endif()
