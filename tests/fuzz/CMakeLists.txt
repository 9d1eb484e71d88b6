# libFuzzer targets. The `fuzz` preset builds them, and tools/fuzz runs them.

# Single files of quoll_model and quoll_chat, as the whole libraries would bring the kernels and decoders with them.
set(src "${PROJECT_SOURCE_DIR}/src")
quoll_library(fuzz_support
  SOURCES support.cc "${src}/model/config.cc"
  PUBLIC quoll_formats)
quoll_library(fuzz_chat
  SOURCES "${src}/chat/built_in_template.cc" "${src}/chat/chat_template.cc" "${src}/chat/output_format.cc"
          "${src}/chat/markdown_code.cc" "${src}/chat/reply_parser.cc"
          "${src}/chat/stop_strings.cc" "${src}/chat/tool_types.cc"
  PUBLIC quoll_grammar)

set_target_properties(quoll_fuzz_chat PROPERTIES UNITY_BUILD OFF)

function(quoll_fuzzer name)
  add_executable(fuzz_${name} ${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN} quoll_fuzz_support)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  quoll_warnings(fuzz_${name})
endfunction()

quoll_fuzzer(gguf quoll_text)
quoll_fuzzer(safetensors)
quoll_fuzzer(jinja quoll_fuzz_chat)
quoll_fuzzer(grammar quoll_fuzz_chat)
quoll_fuzzer(reply quoll_fuzz_chat)
