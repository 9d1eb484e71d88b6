quoll_test(hub SOURCES default_model_test.cc repository_test.cc LIBRARIES quoll_hub spdlog::spdlog)
