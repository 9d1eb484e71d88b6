# Only the headers are used here, and library.cc opens the library. ggml's own CMake package would put the
# whole of its prefix on the program's search path, and conda's has other versions of curl and OpenSSL.
unset(ggml_header CACHE)
unset(ggml_library CACHE)
find_file(ggml_header ggml.h PATHS "${QUOLL_GGML}/include" NO_DEFAULT_PATH)
find_library(ggml_library ggml PATHS "${QUOLL_GGML}" PATH_SUFFIXES lib lib64 "lib/${CMAKE_LIBRARY_ARCHITECTURE}"
             NO_DEFAULT_PATH)
get_filename_component(libraries "${ggml_library}" DIRECTORY)
set(package "${libraries}/cmake/ggml")
file(GLOB version_file "${package}/ggml*-version.cmake")
if(NOT ggml_header OR NOT ggml_library MATCHES "${CMAKE_SHARED_LIBRARY_SUFFIX}$" OR NOT version_file)
  message(FATAL_ERROR "${QUOLL_GGML} lacks ggml's headers, shared library or CMake package. Set QUOLL_GGML to "
                      "the prefix that ggml is installed in, or to none.")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${ggml_header}" "${version_file}")

file(STRINGS "${version_file}" version REGEX "^set\\(PACKAGE_VERSION \"[0-9]" LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+" version "${version}")
if(version VERSION_LESS 0.12)
  message(FATAL_ERROR "${QUOLL_GGML} has ggml ${version}, and Quoll needs 0.12 or later. Set QUOLL_GGML to a "
                      "newer one, or to none.")
endif()

# Where a build with GGML_BACKEND_DL keeps its back ends.
file(STRINGS "${package}/ggml-config.cmake" backends REGEX "^set\\(GGML_BACKEND_DIR \".+\"\\)")
string(REGEX REPLACE ".*\"(.+)\".*" "\\1" backends "${backends}")
if(NOT backends)
  set(backends "${QUOLL_GGML}/bin")
endif()

quoll_library(gpu
  SOURCES attention.cc delta_net.cc feed_forward.cc ggml_backend.cc graph.cc library.cc mtp_input.cc runner.cc
          split_experts.cc states.cc tensors.cc vision.cc weights.cc
  PUBLIC quoll_backend
  PRIVATE spdlog::spdlog ${CMAKE_DL_LIBS})

# Its headers alone, as the prefix may hold others that would hide the system's.
file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/include")
file(GLOB headers "${QUOLL_GGML}/include/ggml*.h")
foreach(header IN LISTS headers)
  configure_file("${header}" "${CMAKE_CURRENT_BINARY_DIR}/include/" COPYONLY)
endforeach()
target_include_directories(quoll_gpu SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/include")
set_source_files_properties(library.cc PROPERTIES COMPILE_DEFINITIONS
  "QUOLL_GGML_LIBRARY=\"${ggml_library}\";QUOLL_GGML_VERSION=\"${version}\";QUOLL_GGML_BACKENDS=\"${backends}\"")
file(STRINGS "${ggml_header}" has_new_precision REGEX "ggml_prec_set_acc\\(")
if(has_new_precision)
  target_compile_definitions(quoll_gpu PRIVATE QUOLL_GGML_HAS_PREC_SET_ACC)
endif()
