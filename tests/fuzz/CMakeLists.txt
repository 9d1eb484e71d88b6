# libFuzzer targets. The `fuzz` preset builds them, and tools/fuzz runs them.

# Single files of quoll_model and quoll_engine, as the whole libraries would bring the kernels with them.
set(src "${PROJECT_SOURCE_DIR}/src")
quoll_library(fuzz_support
  SOURCES support.cc "${src}/model/config.cc"
  PUBLIC quoll_formats)
quoll_library(fuzz_engine
  SOURCES "${src}/engine/json.cc" "${src}/engine/reply_parser.cc" "${src}/engine/tool_types.cc"
  PUBLIC quoll_text)

function(quoll_fuzzer name)
  add_executable(fuzz_${name} ${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN} quoll_fuzz_support)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  quoll_warnings(fuzz_${name})
endfunction()

quoll_fuzzer(gguf quoll_text)
quoll_fuzzer(safetensors)
quoll_fuzzer(jinja quoll_text)
quoll_fuzzer(grammar quoll_grammar quoll_fuzz_engine)
quoll_fuzzer(reply quoll_fuzz_engine)
