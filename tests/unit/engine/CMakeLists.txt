quoll_test(engine
  SOURCES chooser_test.cc json_test.cc reply_text_test.cc sampler_test.cc scheduler_test.cc
  LIBRARIES quoll_engine)
