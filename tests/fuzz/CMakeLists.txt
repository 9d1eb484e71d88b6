# libFuzzer targets. The `fuzz` preset builds them, and tools/fuzz runs them.

# read_config() alone, as the rest of quoll_model would bring the kernels with it.
quoll_library(fuzz_support
  SOURCES support.cc "${PROJECT_SOURCE_DIR}/src/model/config.cc"
  PUBLIC quoll_formats)

function(quoll_fuzzer name)
  add_executable(fuzz_${name} ${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN} quoll_fuzz_support)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  quoll_warnings(fuzz_${name})
endfunction()

quoll_fuzzer(gguf quoll_text)
quoll_fuzzer(safetensors)
quoll_fuzzer(jinja quoll_text)
