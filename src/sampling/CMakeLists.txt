quoll_library(sampling
  SOURCES candidates.cc penalties.cc published_sampling.cc sampler.cc sampling.cc
  PUBLIC quoll_grammar quoll_model quoll_text
  PRIVATE spdlog::spdlog)
