quoll_test(engine
  SOURCES chooser_test.cc depth_test.cc json_test.cc prompt_pictures_test.cc reply_parser_test.cc sampler_test.cc
          stop_strings_test.cc
  LIBRARIES quoll_engine)

# Everything with threads is here, for the tsan preset.
quoll_test(scheduler
  SOURCES memory_plan_test.cc prompt_cache_test.cc scheduler_test.cc speculation_test.cc
  LIBRARIES quoll_engine quoll_backend quoll_test_support)

quoll_test(cheap_head SOURCES cheap_head_test.cc LIBRARIES quoll_engine quoll_backend quoll_test_support)

quoll_test(gpu_plan SOURCES device_choice_test.cc gpu_placement_test.cc LIBRARIES quoll_engine)
