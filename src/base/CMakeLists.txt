quoll_library(base
  SOURCES available_cores.cc available_memory.cc base64.cc control_groups.cc descriptor_limit.cc file.cc
          graphics_card.cc json.cc memory.cc process.cc system.cc thread_pool.cc units.cc
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json)
