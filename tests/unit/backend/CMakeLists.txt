quoll_test(backend SOURCES expert_slots_test.cc mirror_test.cc LIBRARIES quoll_backend)
