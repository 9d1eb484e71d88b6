# ggml's own CMake package would put the whole of its prefix on the search path for headers, and conda's has
# other versions of fmt and OpenSSL.
unset(ggml_header CACHE)
unset(ggml_library CACHE)
unset(ggml_base_library CACHE)
find_file(ggml_header ggml.h PATHS "${QUOLL_GGML}/include" NO_DEFAULT_PATH)
find_library(ggml_library ggml PATHS "${QUOLL_GGML}" PATH_SUFFIXES lib lib64 "lib/${CMAKE_LIBRARY_ARCHITECTURE}"
             NO_DEFAULT_PATH)
get_filename_component(libraries "${ggml_library}" DIRECTORY)
find_library(ggml_base_library ggml-base PATHS "${libraries}" NO_DEFAULT_PATH)
set(package "${libraries}/cmake/ggml")
file(GLOB version_file "${package}/ggml*-version.cmake")
if(NOT ggml_header OR NOT ggml_library MATCHES "${CMAKE_SHARED_LIBRARY_SUFFIX}$" OR NOT version_file)
  message(FATAL_ERROR "${QUOLL_GGML} lacks ggml's headers, shared library or CMake package. Set QUOLL_GGML to "
                      "the prefix that ggml is installed in, or to none.")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${ggml_header}" "${version_file}")

file(STRINGS "${version_file}" version REGEX "^set\\(PACKAGE_VERSION \"[0-9]" LIMIT_COUNT 1)
string(REGEX MATCH "([0-9]+)\\.([0-9]+)" version "${version}")
set(built_for QUOLL_GGML_MAJOR=${CMAKE_MATCH_1} QUOLL_GGML_MINOR=${CMAKE_MATCH_2})
if(version VERSION_LESS 0.12)
  message(FATAL_ERROR "${QUOLL_GGML} has ggml ${version}, and Quoll needs 0.12 or later. Set QUOLL_GGML to a "
                      "newer one, or to none.")
endif()

# Where a build with GGML_BACKEND_DL keeps its back ends.
file(STRINGS "${package}/ggml-config.cmake" backends REGEX "^set\\(GGML_BACKEND_DIR \".+\"\\)")
string(REGEX REPLACE ".*\"(.+)\".*" "\\1" backends "${backends}")

# Its headers alone, as the prefix may hold others that would hide the system's.
file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/include")
file(GLOB headers "${QUOLL_GGML}/include/ggml*.h")
foreach(header IN LISTS headers)
  configure_file("${header}" "${CMAKE_CURRENT_BINARY_DIR}/include/" COPYONLY)
endforeach()
add_library(ggml INTERFACE)
target_include_directories(ggml SYSTEM INTERFACE "${CMAKE_CURRENT_BINARY_DIR}/include")
target_link_libraries(ggml INTERFACE "${ggml_library}" "${ggml_base_library}")

add_library(quoll_ggml OBJECT
  allocator.cc attention.cc delta_net.cc feed_forward.cc ggml_backend.cc gpu.cc graph.cc graph_rules.cc library.cc
  module.cc mtp_input.cc runner.cc split_experts.cc split_mixers.cc states.cc streams.cc tensors.cc vision.cc
  weights.cc)
set_target_properties(quoll_ggml PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(quoll_ggml PUBLIC "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(quoll_ggml PUBLIC ggml spdlog::spdlog)
target_compile_definitions(quoll_ggml PRIVATE ${built_for} QUOLL_GGML_BACKENDS="${backends}")
file(STRINGS "${ggml_header}" has_new_precision REGEX "ggml_prec_set_acc\\(")
if(has_new_precision)
  target_compile_definitions(quoll_ggml PRIVATE QUOLL_GGML_HAS_PREC_SET_ACC)
endif()
file(STRINGS "${ggml_header}" has_stream_kernels REGEX "ggml_dsv4_hc_pre_gated\\(")
if(has_stream_kernels)
  target_compile_definitions(quoll_ggml PRIVATE QUOLL_GGML_HAS_STREAM_KERNELS)
endif()
quoll_warnings(quoll_ggml)
target_compile_options(quoll_ggml PRIVATE -Wno-error=deprecated-declarations) # ggml moves faster than Quoll

add_library(quoll-ggml MODULE)
target_link_libraries(quoll-ggml PRIVATE quoll_ggml)
set_target_properties(quoll-ggml PROPERTIES
  PREFIX "" SUFFIX .so LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}" INSTALL_RPATH "${libraries}")
if(APPLE)
  target_link_options(quoll-ggml PRIVATE LINKER:-undefined,dynamic_lookup)
endif()
