#pragma once

#include <optional>

#include "text/jinja/text.h"
#include "text/jinja/value.h"

namespace quoll::jinja {

// As Python's str() gives it. An undefined value is empty.
void append_printed(Text& out, const Value& value);
Value to_string(const Value& value);

// The options of Python's json.dumps, with the defaults that transformers gives them.
struct JsonStyle {
  bool ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator{", "};
  Text key_separator{": "};
};

Text to_json(const Value& value, const JsonStyle& style);

}  // namespace quoll::jinja
