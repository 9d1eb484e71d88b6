quoll_library(plan
  SOURCES device_choice.cc gpu_placement.cc memory_plan.cc memory_report.cc
  PUBLIC quoll_model
  PRIVATE quoll_gpu)
