quoll_test(base SOURCES base_test.cc LIBRARIES quoll_base)
