# The arithmetic and its tests, cross-compiled for 64-bit Arm and run under qemu. tools/check-ports builds it.
# These folders need no library but headers, so Debian's packages for the host will do.
cmake_minimum_required(VERSION 3.22)
project(QuollArm LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(QUOLL_WERROR ON)
get_filename_component(root ../.. ABSOLUTE)

include("${root}/cmake/targets.cmake")
add_link_options(-static)
add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)

find_package(Threads REQUIRED)
include("${root}/cmake/header_only.cmake")
add_library(nlohmann_json::nlohmann_json INTERFACE IMPORTED)

set(PROJECT_SOURCE_DIR "${root}")
foreach(folder src/base src/formats src/kernels src/backend src/model tests/unit/support)
  add_subdirectory("${root}/${folder}" "${folder}")
endforeach()

# Only Arm's own kernels are optimised, to save time.
set(kernels "${root}/src/kernels")
file(GLOB arm_targets "${kernels}/target_neon*.cc")
set_property(SOURCE ${arm_targets} DIRECTORY "${kernels}" APPEND PROPERTY COMPILE_OPTIONS -O2)
set_property(SOURCE "${kernels}/target_portable.cc" DIRECTORY "${kernels}"
  APPEND PROPERTY COMPILE_DEFINITIONS QUOLL_COMPACT_KERNELS)

file(GLOB kernel_tests CONFIGURE_DEPENDS "${root}/tests/unit/kernels/*_test.cc")
add_executable(kernels_test ${kernel_tests})
target_link_libraries(kernels_test PRIVATE quoll_kernels quoll_test_support GTest::gmock GTest::gtest_main)

add_executable(model_test "${root}/tests/unit/model/model_test.cc")
target_link_libraries(model_test PRIVATE quoll_model quoll_test_support GTest::gmock GTest::gtest_main)
