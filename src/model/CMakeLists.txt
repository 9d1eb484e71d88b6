quoll_library(model
  SOURCES buffer_pool.cc config.cc costs.cc encoder.cc encoder_config.cc encoder_weights.cc kind.cc model.cc
          ngram_config.cc qwen4_config.cc unknown_keys.cc sequence.cc vision_tower.cc vision_weights.cc weights.cc
  PUBLIC quoll_backend)
