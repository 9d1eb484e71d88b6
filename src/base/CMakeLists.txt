quoll_library(base
  SOURCES available_cores.cc available_memory.cc base64.cc control_groups.cc file.cc json.cc memory.cc system.cc
          descriptor_limit.cc thread_pool.cc units.cc
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json)
