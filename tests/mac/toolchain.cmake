# Compiles for Apple Silicon on Linux, with what tools/setup-mac-toolchain installs.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)

get_filename_component(toolchain "${CMAKE_CURRENT_LIST_DIR}/../../build/mac-toolchain" ABSOLUTE)
set(CMAKE_C_COMPILER "${toolchain}/bin/cc")
set(CMAKE_CXX_COMPILER "${toolchain}/bin/c++")
set(CMAKE_AR "${toolchain}/bin/ar")
set(CMAKE_RANLIB "${toolchain}/bin/ranlib")

# Zig has no install_name_tool, and CMake needs one only to rewrite the paths in what it installs.
set(CMAKE_INSTALL_NAME_TOOL /bin/false)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_BUILD_WITH_INSTALL_NAME_DIR ON)

# Nothing of the host's is found.
set(CMAKE_FIND_ROOT_PATH "${toolchain}/libraries" "${toolchain}")
set(CMAKE_PREFIX_PATH "${toolchain}/libraries")
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(ENV{PKG_CONFIG_LIBDIR} "${toolchain}/libraries/lib/pkgconfig")
set(CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES "${toolchain}/libraries/include") # for cmake/header_only.cmake
