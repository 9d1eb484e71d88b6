quoll_library(base
  SOURCES file.cc memory.cc system.cc thread_pool.cc units.cc
  PUBLIC fmt::fmt Threads::Threads)
