quoll_library(engine
  SOURCES chat_format.cc engine.cc job.cc json.cc prompt_cache.cc published_sampling.cc
          reply_parser.cc tool_types.cc history.cc sampler.cc scheduler.cc stop_strings.cc
  PUBLIC quoll_grammar quoll_base quoll_model quoll_text nlohmann_json::nlohmann_json
  PRIVATE quoll_backend quoll_formats spdlog::spdlog)

# Choosing tokens.
target_sources(quoll_engine PRIVATE candidates.cc chooser.cc penalties.cc reply_rules.cc request_defaults.cc
                                    sampling.cc thinking_watch.cc)
