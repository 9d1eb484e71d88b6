quoll_test(model SOURCES model_test.cc LIBRARIES quoll_model quoll_test_support)
