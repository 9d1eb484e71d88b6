if(NOT QUOLL_GGML)
  return()
endif()

quoll_test(ggml SOURCES graph_rules_test.cc library_test.cc LIBRARIES quoll_ggml quoll_backend ${CMAKE_DL_LIBS})

add_library(ggml_faults MODULE faults.cc)
target_link_libraries(ggml_faults PRIVATE ggml ${CMAKE_DL_LIBS})
set_target_properties(ggml_faults PROPERTIES PREFIX "" SUFFIX .so)
add_dependencies(unit_tests ggml_faults)
