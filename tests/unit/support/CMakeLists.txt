add_library(quoll_test_support STATIC random_weights.cc tiny_model.cc)
target_include_directories(quoll_test_support PUBLIC "${PROJECT_SOURCE_DIR}/tests/unit")
target_link_libraries(quoll_test_support PUBLIC quoll_formats)
