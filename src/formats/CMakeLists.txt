quoll_library(formats
  SOURCES metadata.cc
  PUBLIC quoll_base)
