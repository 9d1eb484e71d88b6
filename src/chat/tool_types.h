// The model writes every argument of a call as bare text. The tool's schema says which JSON value it is.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "chat/conversation.h"

namespace quoll {

// The JSON types that a parameter may have, as bits.
using ValueTypes = unsigned;
inline constexpr ValueTypes kStringType = 1, kIntegerType = 2, kFractionType = 4, kBooleanType = 8,
                            kNullType = 16, kArrayType = 32, kObjectType = 64, kAnyType = 127;

class ToolTypes {
 public:
  // `tools` is Conversation::tools. Any schema is accepted: what it leaves open may have any type.
  explicit ToolTypes(std::span<const std::string> tools);

  bool declares(std::string_view function) const { return functions_.contains(function); }

  // False only if the function lists its parameters and this is not among them.
  bool may_have(std::string_view function, std::string_view parameter) const;

  ValueTypes types_of(std::string_view function, std::string_view parameter) const;

 private:
  struct Function {
    std::map<std::string, ValueTypes, std::less<>> parameters;
    ValueTypes others = kAnyType;
  };

  std::map<std::string, Function, std::less<>> functions_;
};

// The JSON text of a value. Python's spellings are understood, and text that is of none of the types is a
// string, so that the client can tell the model what was wrong.
std::string typed_value(std::string_view text, ValueTypes types);

// Whether every value that starts with `text` is a string.
bool is_surely_string(std::string_view text, ValueTypes types);

// What stands between the quotes of a JSON string. It works byte by byte, so text may be cut anywhere.
std::string json_escaped(std::string_view text);

// Reads {"name": ..., "arguments": {...}}, or just the arguments if the `name` is known already.
std::optional<ToolCall> call_from_json(std::string_view text, const std::string& name,
                                       const ToolTypes& tools);

}  // namespace quoll
