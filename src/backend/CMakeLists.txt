quoll_library(backend
  SOURCES cpu/attention.cc cpu/cpu.cc cpu/cpu_backend.cc cpu/delta_net.cc cpu/feed_forward.cc cpu/limits.cc cpu/mtp_input.cc
          cpu/head.cc cpu/head_copy.cc cpu/weight_store.cc
  PUBLIC quoll_kernels)

# GCC 11 does not vectorise at -O2 by itself.
set_source_files_properties(cpu/head.cc cpu/head_copy.cc PROPERTIES COMPILE_OPTIONS -ftree-vectorize)
