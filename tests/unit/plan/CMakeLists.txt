quoll_test(plan SOURCES device_choice_test.cc gpu_placement_test.cc LIBRARIES quoll_plan)
