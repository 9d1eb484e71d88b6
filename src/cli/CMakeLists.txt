add_executable(quoll
  arguments.cc bench.cc chat.cc flags.cc help.cc log.cc main.cc models.cc terminal.cc
  flags/command.cc flags/computation.cc flags/memory.cc flags/model.cc flags/replies.cc flags/sampling.cc
  flags/server.cc flags/values.cc)
target_link_libraries(quoll PRIVATE
  quoll_server quoll_engine quoll_hub quoll_model quoll_text nlohmann_json::nlohmann_json spdlog::spdlog)
target_compile_definitions(quoll PRIVATE QUOLL_VERSION="${PROJECT_VERSION}")
set_target_properties(quoll PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
quoll_warnings(quoll)
install(TARGETS quoll)
