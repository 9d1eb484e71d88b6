set(targets target_portable.cc)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND targets target_avx2.cc target_avx_vnni.cc target_avx512.cc target_avx512_vnni.cc)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND targets target_neon.cc target_neon_dot.cc target_neon_i8mm.cc)
endif()

quoll_library(kernels SOURCES kernels.cc ${targets} PUBLIC quoll_formats)
set_target_properties(quoll_kernels PROPERTIES UNITY_BUILD OFF) # each file has instructions of its own

# Vectors are passed only between functions of one file, so their calling convention does not matter.
target_compile_options(quoll_kernels PRIVATE -Wno-psabi)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 mistakes the deliberately undefined registers in its own AVX-512 header for faults.
  set_source_files_properties(target_avx512.cc target_avx512_vnni.cc PROPERTIES
    COMPILE_OPTIONS "-Wno-uninitialized;-Wno-maybe-uninitialized")
  # On Arm it moves loads far ahead before it allocates registers, and then runs out of them.
  set_source_files_properties(target_neon.cc target_neon_dot.cc target_neon_i8mm.cc PROPERTIES
    COMPILE_OPTIONS -fno-schedule-insns)
endif()
