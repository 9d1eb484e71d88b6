# Debian's utf8proc comes with no CMake package.
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)

quoll_library(text
  SOURCES
    added_tokens.cc charsmap.cc json.cc json_files.cc merges.cc piece_trie.cc splitter.cc tokenizer.cc
    tokenizer_gguf.cc tokenizer_json.cc tokenizer_json_stages.cc tokenizer_spec.cc unicode.cc unigram.cc utf8.cc
    vocabulary.cc word_piece.cc stored_template.cc
    jinja/filters.cc jinja/lexer.cc jinja/methods.cc jinja/operators.cc jinja/parser.cc
    jinja/predicates.cc jinja/printing.cc jinja/template.cc jinja/text.cc jinja/value.cc
  PUBLIC quoll_formats nlohmann_json::nlohmann_json
  PRIVATE ${UTF8PROC_LIBRARY})
target_include_directories(quoll_text SYSTEM PRIVATE ${UTF8PROC_INCLUDE_DIR})

# These bring the names of other enumerations into scope than the rest do.
set_source_files_properties(splitter.cc jinja/lexer.cc jinja/parser.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
