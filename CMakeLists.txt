cmake_minimum_required(VERSION 3.22)
project(Quoll VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# A plain `cmake -B build` gets the program that was measured.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
  set(CMAKE_CXX_FLAGS_RELEASE -O2)
endif()

option(QUOLL_TESTS "Build the C++ tests" OFF)
option(QUOLL_FUZZ "Build the libFuzzer targets; needs Clang" OFF)
option(QUOLL_BENCHMARKS "Build the benchmarks, which need Google Benchmark" OFF)
option(QUOLL_WERROR "Treat warnings in src/ as errors" OFF)
option(QUOLL_HEADER_ONLY "Use fmt and spdlog as headers, where their libraries suit another compiler" OFF)
set(QUOLL_GGML "" CACHE PATH "The prefix of a ggml 0.12 or later, for GPUs; empty for the CPU alone")
set(QUOLL_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
set(QUOLL_HOT_LIBRARIES "" CACHE STRING "Libraries that get -O1 in an unoptimised build, such as kernels;backend")

include(cmake/targets.cmake)

# On a Mac, Mono's framework has old headers of libpng, libjpeg and giflib, which would be found before Homebrew's.
set(CMAKE_FIND_FRAMEWORK LAST)

find_package(Threads REQUIRED)
if(QUOLL_HEADER_ONLY)
  include(cmake/header_only.cmake)
else()
  find_package(fmt REQUIRED)
  find_package(spdlog REQUIRED)
endif()
find_package(nlohmann_json 3.10 REQUIRED)

# tools/check_includes.py says which folder may include from which.
add_subdirectory(src/base)

add_subdirectory(src/formats)
add_subdirectory(src/kernels)
add_subdirectory(src/backend)
add_subdirectory(src/model)

add_subdirectory(src/hub)
add_subdirectory(src/media)
add_subdirectory(src/text)
add_subdirectory(src/grammar)

add_subdirectory(src/chat)
add_subdirectory(src/plan)
add_subdirectory(src/sampling)

add_subdirectory(src/engine)
add_subdirectory(src/server)
add_subdirectory(src/cli)

add_subdirectory(packaging)

if(QUOLL_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
endif()

if(QUOLL_FUZZ)
  add_subdirectory(tests/fuzz)
endif()

if(QUOLL_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
