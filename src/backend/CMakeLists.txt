quoll_library(backend
  SOURCES cpu/attention.cc cpu/cpu.cc cpu/cpu_backend.cc cpu/delta_net.cc cpu/feed_forward.cc cpu/limits.cc cpu/mtp_input.cc
          cpu/weight_store.cc
  PUBLIC quoll_kernels)
