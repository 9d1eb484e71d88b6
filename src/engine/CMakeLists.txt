find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED) # used as a header alone

quoll_library(engine
  SOURCES channel.cc chat_format.cc conversation.cc engine.cc job.cc json.cc published_sampling.cc
          reply_parser.cc tool_types.cc history.cc sampler.cc scheduler.cc stop_strings.cc
  PUBLIC quoll_grammar quoll_base quoll_media quoll_model quoll_text nlohmann_json::nlohmann_json
  PRIVATE quoll_backend quoll_gpu quoll_formats spdlog::spdlog OpenSSL::Crypto)

# Choosing tokens.
target_sources(quoll_engine PRIVATE candidates.cc chooser.cc penalties.cc reply_rules.cc request_defaults.cc
                                    sampling.cc thinking_watch.cc)

# The prompt cache and the memory plan.
target_sources(quoll_engine PRIVATE loading.cc memory_plan.cc memory_report.cc setup.cc task.cc
                                    cache/disk_cache.cc cache/folder.cc cache/keys.cc cache/landmarks.cc
                                    cache/prompt_cache.cc)
target_include_directories(quoll_engine SYSTEM PRIVATE "${XXHASH_INCLUDE_DIR}")
set_source_files_properties(cache/keys.cc PROPERTIES COMPILE_DEFINITIONS QUOLL_VERSION="${PROJECT_VERSION}")

# Choosing, filling and checking a GPU.
target_sources(quoll_engine PRIVATE gpu/agreement.cc gpu/device_choice.cc gpu/placement.cc gpu/self_check.cc gpu/trial.cc)

# Speculation.
target_sources(quoll_engine PRIVATE
  speculation/depth_controller.cc speculation/draft_source.cc speculation/lookup.cc speculation/model_drafter.cc
  speculation/mtp_drafter.cc speculation/speculator.cc speculation/step_costs.cc)

# Images and video.
target_sources(quoll_engine PRIVATE
  vision/media_prompt.cc vision/picture_encoder.cc vision/prompt_pictures.cc vision/vision.cc)
