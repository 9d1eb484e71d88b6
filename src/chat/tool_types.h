// The model writes every argument of a call as bare text. The tool's schema says which JSON value it is.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chat/conversation.h"
#include "grammar/pattern.h"
#include "grammar/schema_document.h"

namespace quoll {

// The values that a parameter may have. By default, any.
struct ValueTypes {
  unsigned open = JsonTypes::kAll;          // the types of which every value is allowed
  std::map<std::string, unsigned> members;  // further values, from enum and const: JSON text and type
};

class ToolTypes {
 public:
  // `tools` is Conversation::tools. Any schema is accepted: what it leaves open may have any type.
  explicit ToolTypes(std::span<const std::string> tools);

  bool declares(std::string_view function) const { return functions_.contains(function); }

  // False only if the function lists its parameters and this is neither among them nor matches a pattern.
  bool may_have(std::string_view function, std::string_view parameter) const;

  ValueTypes types_of(std::string_view function, std::string_view parameter) const;

 private:
  class SchemaReader;

  struct Function {
    std::map<std::string, ValueTypes, std::less<>> parameters;
    std::vector<std::pair<Pattern, ValueTypes>> patterns;
    ValueTypes others;
  };

  std::map<std::string, Function, std::less<>> functions_;
};

// The JSON text of a value. Text that spells a member is that member. Python's spellings are understood, and
// text that is of none of the types is a string, so that the client can tell the model what was wrong.
std::string typed_value(std::string_view text, const ValueTypes& types);

// Whether every value that starts with `text` is a string.
bool is_surely_string(std::string_view text, const ValueTypes& types);

// What stands between the quotes of a JSON string. It works byte by byte, so text may be cut anywhere.
std::string json_escaped(std::string_view text);

// Reads {"name": ..., "arguments": {...}}, or just the arguments if the `name` is known already. A key that
// is given twice keeps its first value.
std::optional<ToolCall> call_from_json(std::string_view text, const std::string& name,
                                       const ToolTypes& tools);

}  // namespace quoll
