quoll_library(backend
  SOURCES joined_states.cc layer_split.cc routing.cc weight_map.cc
          cpu/attention.cc cpu/cpu.cc cpu/cpu_backend.cc cpu/delta_net.cc cpu/encoder.cc cpu/expert_cache.cc
          cpu/feed_forward.cc cpu/head.cc cpu/approximate_head.cc cpu/indexer.cc cpu/limits.cc
          cpu/mtp_input.cc cpu/ngrams.cc cpu/read_pool.cc cpu/streams.cc cpu/vision.cc cpu/weight_store.cc
          gpu/conversion.cc gpu/expert_slots.cc gpu/mirror.cc gpu/sizes.cc gpu/slots.cc
          gpu/unified.cc gpu/vision_sizes.cc
  PUBLIC quoll_kernels)

# GCC 11 does not vectorise at -O2 by itself.
set_source_files_properties(cpu/head.cc cpu/approximate_head.cc cpu/indexer.cc
  PROPERTIES COMPILE_OPTIONS -ftree-vectorize)

quoll_library(gpu SOURCES gpu/module.cc PUBLIC quoll_backend PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(quoll_gpu PRIVATE QUOLL_GGML_MODULE="$<$<BOOL:${QUOLL_GGML}>:quoll-ggml.so>")

# For a program that uses a GPU. It lies beside the module, and has all that the module needs of Quoll.
function(quoll_loads_ggml program)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
  target_link_libraries(${program} PRIVATE quoll_gpu)
  if(QUOLL_GGML)
    set_target_properties(${program} PROPERTIES ENABLE_EXPORTS ON)
    target_link_libraries(${program} PRIVATE $<TARGET_OBJECTS:quoll_backend>)
    add_dependencies(${program} quoll-ggml)
  endif()
endfunction()

if(QUOLL_GGML)
  add_subdirectory(ggml)
endif()
