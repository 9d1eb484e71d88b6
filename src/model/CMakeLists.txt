quoll_library(model
  SOURCES buffer_pool.cc config.cc model.cc sequence.cc weights.cc
  PUBLIC quoll_backend)
