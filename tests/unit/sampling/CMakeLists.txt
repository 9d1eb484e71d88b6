quoll_test(sampling SOURCES sampler_test.cc LIBRARIES quoll_sampling)
