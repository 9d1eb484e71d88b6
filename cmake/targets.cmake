# Settings shared by every target, and the two functions that declare libraries and tests.

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CCACHE_PROGRAM}")
endif()

# Most of a file's compile time goes to the same few headers, so several files are compiled as one. A name in an
# unnamed namespace must therefore be unique in its library.
option(CMAKE_UNITY_BUILD "Compile several source files at a time" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 8)

# A compiler that fuses a multiply and an add in one loop but not in its twin would make a row's
# result depend on the batch it is in. Kernels ask for fused operations by name.
add_compile_options(-ffp-contract=off)

if(QUOLL_SANITIZE)
  add_compile_options(-fsanitize=${QUOLL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${QUOLL_SANITIZE})
endif()

function(quoll_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    target_compile_options(${target} PRIVATE -Wno-subobject-linkage) # it takes the files of a unity build for headers
  endif()
  if(QUOLL_WERROR)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
endfunction()

# quoll_library(NAME SOURCES ... [PUBLIC ...] [PRIVATE ...]) makes the static library quoll_NAME.
function(quoll_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(quoll_${name} STATIC ${ARG_SOURCES})
  target_include_directories(quoll_${name} PUBLIC "${PROJECT_SOURCE_DIR}/src")
  target_link_libraries(quoll_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  quoll_warnings(quoll_${name})
  if(name IN_LIST QUOLL_HOT_LIBRARIES)
    target_compile_options(quoll_${name} PRIVATE -O1)
  endif()
endfunction()

# quoll_test(NAME SOURCES ... LIBRARIES ...) makes the GoogleTest program NAME_test.
function(quoll_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  target_include_directories(${name}_test PRIVATE "${PROJECT_SOURCE_DIR}/tests/unit")
  target_link_libraries(${name}_test PRIVATE ${ARG_LIBRARIES} GTest::gmock GTest::gtest_main)
  target_compile_definitions(${name}_test PRIVATE QUOLL_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_compile_options(${name}_test PRIVATE -O0) # halves the build time; the code under test is optimised
  add_dependencies(unit_tests ${name}_test)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES LABELS ${name})
endfunction()
