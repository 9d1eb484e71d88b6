quoll_library(model
  SOURCES config.cc model.cc sequence.cc weights.cc
  PUBLIC quoll_backend)
