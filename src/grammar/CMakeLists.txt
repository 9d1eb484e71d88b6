quoll_library(grammar
  SOURCES builder.cc char_set.cc gbnf.cc json_syntax.cc matcher.cc number_range.cc object_keys.cc
          parameter_syntax.cc pattern.cc schema.cc schema_document.cc token_matcher.cc token_trie.cc
  PUBLIC quoll_base quoll_text nlohmann_json::nlohmann_json)
