quoll_test(engine
  SOURCES chooser_test.cc json_test.cc reply_parser_test.cc sampler_test.cc scheduler_test.cc stop_strings_test.cc
  LIBRARIES quoll_engine)
