quoll_test(backend SOURCES expert_slots_test.cc slots_test.cc LIBRARIES quoll_backend)
