find_package(GTest REQUIRED)
include(GoogleTest)

add_custom_target(unit_tests) # builds every test program, and only what they need

# One folder, and one test program, for each folder of src/.
file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list IN LISTS lists)
  get_filename_component(folder "${list}" DIRECTORY)
  add_subdirectory("${folder}")
endforeach()
