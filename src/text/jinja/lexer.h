#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace quoll::jinja {

struct Lexeme {
  enum class Kind {
    kData,        // text outside tags, after white-space control
    kOpenOutput,  // {{
    kOpenBlock,   // {%
    kClose,       // the end of either
    kName,
    kString,  // with its escapes resolved
    kNumber,
    kSymbol,
    kEnd,
  };

  Kind kind;
  std::string text;
  int line;
};

// Cuts up a template as jinja2 does with trim_blocks and lstrip_blocks. The last lexeme is kEnd.
// `line` follows the work, so that it is right when this throws.
std::vector<Lexeme> lex(std::string_view source, int& line);

}  // namespace quoll::jinja
