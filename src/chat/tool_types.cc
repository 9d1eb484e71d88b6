#include "chat/tool_types.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "text/json.h"

namespace quoll {
namespace {

// Where a string is allowed too, longer text is not taken for a number.
constexpr size_t kMaxScalarBytes = 64;

// References may form cycles, and may multiply the work at each level.
constexpr size_t kMaxSchemaDepth = 32;
constexpr size_t kMaxSchemaVisits = 1'000'000;

const Json* member(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : &*found;
}

std::string to_text(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

ValueTypes type_of(const Json& value) {
  if (value.is_string()) return kStringType;
  if (value.is_number()) return value.is_number_float() ? kFractionType : kIntegerType;
  if (value.is_boolean()) return kBooleanType;
  if (value.is_null()) return kNullType;
  return value.is_array() ? kArrayType : kObjectType;
}

ValueTypes type_named(const Json& name) {
  constexpr std::pair<std::string_view, ValueTypes> kNames[] = {
      {"string", kStringType},   {"integer", kIntegerType}, {"number", kIntegerType | kFractionType},
      {"boolean", kBooleanType}, {"null", kNullType},       {"array", kArrayType},
      {"object", kObjectType}};
  const std::string lower = name.is_string() ? ascii_lowercase(name.get_ref<const std::string&>()) : "";
  for (const auto& [known, types] : kNames)
    if (lower == known) return types;
  return kAnyType;
}

// Follows one function's schema through its references and alternatives.
class SchemaReader {
 public:
  SchemaReader(const Json& root, size_t& visits) : root_(root), visits_(visits) {}

  ValueTypes types(const Json& schema, size_t depth = 0) {
    if (!may_visit(schema, depth)) return kAnyType;
    const auto any_of = [](const Json& list, const auto& read) {
      ValueTypes all = 0;
      for (const Json& item : list) all |= read(item);  // a lone value is a list of itself
      return all;
    };
    const auto inner = [&](const Json& part) { return types(part, depth + 1); };

    ValueTypes result = kAnyType;
    if (const Json* type = member(schema, "type")) result &= any_of(*type, type_named);
    if (const Json* values = member(schema, "enum")) result &= any_of(*values, type_of);
    if (const Json* value = member(schema, "const")) result &= type_of(*value);
    for (const char* key : {"anyOf", "oneOf"})
      if (const Json* parts = member(schema, key)) result &= any_of(*parts, inner);
    if (const Json* parts = member(schema, "allOf"))
      for (const Json& part : *parts) result &= inner(part);
    if (const Json* target = referenced(schema)) result &= inner(*target);
    if (const Json* nullable = member(schema, "nullable"); nullable != nullptr && *nullable == true)
      result |= kNullType;
    return result == 0 ? kAnyType : result;
  }

  void add_properties(const Json& schema, std::map<std::string, ValueTypes, std::less<>>& out,
                      size_t depth = 0) {
    if (!may_visit(schema, depth)) return;
    if (const Json* properties = member(schema, "properties");
        properties != nullptr && properties->is_object())
      for (const auto& [key, property] : properties->get_ref<const Json::object_t&>()) {
        // An alternative that only constrains a property must not widen its type.
        const ValueTypes found = types(property);
        const auto [entry, added] = out.emplace(key, found);
        if (!added && found != kAnyType)
          entry->second = entry->second == kAnyType ? found : entry->second | found;
      }
    for (const char* key : {"anyOf", "oneOf", "allOf"})
      if (const Json* parts = member(schema, key))
        for (const Json& part : *parts) add_properties(part, out, depth + 1);
    if (const Json* target = referenced(schema)) add_properties(*target, out, depth + 1);
  }

 private:
  bool may_visit(const Json& schema, size_t depth) {
    return schema.is_object() && depth <= kMaxSchemaDepth && ++visits_ <= kMaxSchemaVisits;
  }

  const Json* referenced(const Json& schema) const {
    const Json* reference = member(schema, "$ref");
    if (reference == nullptr || !reference->is_string()) return nullptr;
    const auto& path = reference->get_ref<const std::string&>();
    try {
      return path.starts_with('#') ? &root_.at(Json::json_pointer(path.substr(1))) : nullptr;
    } catch (const Json::exception&) {
      return nullptr;
    }
  }

  const Json& root_;
  size_t& visits_;
};

// Copies the string that opens at `at` in either kind of quotes, and returns the offset of its last quote.
size_t repair_string(std::string_view text, size_t at, std::string& out) {
  constexpr std::string_view kEscapes = "\"\\/bfnrtu";
  const char quote = text[at];
  out += '"';
  for (++at; at < text.size() && text[at] != quote; ++at) {
    const char next = at + 1 < text.size() ? text[at + 1] : '\0';
    if (text[at] == '\\' && next == '\'') {
      out += text[++at];
    } else if (text[at] == '\\' && kEscapes.find(next) != std::string_view::npos) {
      out += text.substr(at++, 2);
    } else {
      out += json_escaped(text.substr(at, 1));
    }
  }
  if (at < text.size()) out += '"';
  return at;
}

// Turns Python's literals, raw line breaks in strings and trailing commas into JSON. JSON stays as it is.
std::string repaired(std::string_view text) {
  constexpr std::pair<std::string_view, std::string_view> kWords[] = {
      {"True", "true"}, {"False", "false"}, {"None", "null"}};
  std::string out;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"' || c == '\'') {
      at = repair_string(text, at, out);
      continue;
    }
    if (c == ']' || c == '}') {
      const size_t last = out.find_last_not_of(" \t\r\n");
      if (last != std::string::npos && out[last] == ',') out.erase(last);
    }
    std::string_view piece = text.substr(at, 1);
    for (const auto& [python, json] : kWords)
      if (text.substr(at).starts_with(python)) piece = json;
    out += piece;
    at += piece.size() - 1;  // both spellings are equally long
  }
  return out;
}

std::optional<Json> parse_leniently(std::string_view text) {
  try {
    return parse_json(repaired(text), "A value");
  } catch (const Error&) {
    return std::nullopt;
  }
}

// The value as JSON, if it is of one of the types and no string.
std::optional<std::string> converted(std::string_view text, ValueTypes types) {
  const bool string_allowed = (types & kStringType) != 0;
  text = trimmed(text);
  if (!string_allowed) {
    const std::string word = ascii_lowercase(text.substr(0, 6));
    if ((types & kBooleanType) != 0 && (word == "true" || word == "false")) return word;
    if ((types & kNullType) != 0 && text.empty()) return "null";
  }
  std::optional<Json> value = parse_leniently(text);
  if (value && value->is_string() && !string_allowed) {  // quoted, though it should not be
    const std::string inner = value->get<std::string>();
    value = parse_leniently(inner);
    if (value && (type_of(*value) & types) != 0) return to_text(*value);
    return std::nullopt;
  }
  if (!value || value->is_string()) return std::nullopt;
  if (value->is_number_float() && (types & kIntegerType) != 0) {
    if (text.find_first_of(".eE") == std::string_view::npos) return std::string(text);  // beyond 64 bits
    // Codex declares numbers where it reads only integers.
    const auto number = value->get<double>();
    if (!string_allowed && std::trunc(number) == number && std::abs(number) < 0x1p53)
      return std::to_string(static_cast<int64_t>(number));
  }
  if ((type_of(*value) & types) == 0) return std::nullopt;
  return value->is_number() ? std::string(text) : to_text(*value);
}

}  // namespace

ToolTypes::ToolTypes(std::span<const std::string> tools) {
  size_t visits = 0;
  for (const std::string& text : tools) {
    const Json tool = parse_json(text, "A tool");
    const Json* definition = member(tool, "function");
    const Json* name = definition == nullptr ? nullptr : member(*definition, "name");
    if (name == nullptr || !name->is_string()) continue;
    Function& function = functions_[name->get<std::string>()];
    const Json* schema = member(*definition, "parameters");
    if (schema == nullptr) continue;
    SchemaReader reader(*schema, visits);
    reader.add_properties(*schema, function.parameters);
    if (const Json* others = member(*schema, "additionalProperties")) function.others = reader.types(*others);
  }
}

bool ToolTypes::may_have(std::string_view function, std::string_view parameter) const {
  const auto found = functions_.find(function);
  return found == functions_.end() || found->second.parameters.empty() ||
         found->second.parameters.contains(parameter);
}

ValueTypes ToolTypes::types_of(std::string_view function, std::string_view parameter) const {
  const auto found = functions_.find(function);
  if (found == functions_.end()) return kAnyType;
  const auto types = found->second.parameters.find(parameter);
  return types == found->second.parameters.end() ? found->second.others : types->second;
}

std::string typed_value(std::string_view text, ValueTypes types) {
  if (!is_surely_string(text, types))
    if (std::optional<std::string> value = converted(text, types)) return std::move(*value);
  return '"' + json_escaped(text) + '"';
}

bool is_surely_string(std::string_view text, ValueTypes types) {
  if (types == kStringType) return true;
  if ((types & kStringType) == 0 || text.size() <= kMaxScalarBytes) return false;
  const std::string_view start = trimmed(text.substr(0, kMaxScalarBytes));
  return !(start.starts_with('[') && (types & kArrayType) != 0) &&
         !(start.starts_with('{') && (types & kObjectType) != 0);
}

std::string json_escaped(std::string_view text) {
  std::string out;
  for (const char c : text) {
    switch (c) {
      case '"': out += "\\\""; break;
      case '\\': out += "\\\\"; break;
      case '\n': out += "\\n"; break;
      case '\r': out += "\\r"; break;
      case '\t': out += "\\t"; break;
      default:
        if (static_cast<unsigned char>(c) < 0x20) {
          out += fmt::format("\\u{:04x}", static_cast<int>(c));
        } else {
          out += c;
        }
    }
  }
  return out;
}

std::optional<ToolCall> call_from_json(std::string_view text, const std::string& name,
                                       const ToolTypes& tools) {
  std::optional<Json> arguments = parse_leniently(text);
  if (!arguments) return std::nullopt;
  ToolCall call{.name = name};
  if (name.empty()) {
    const Json whole = std::move(*arguments);
    const Json* given_name = member(whole, "name");
    if (given_name == nullptr || !given_name->is_string() || *given_name == "") return std::nullopt;
    call.name = given_name->get<std::string>();
    const Json* given = member(whole, whole.contains("arguments") ? "arguments" : "parameters");
    arguments = Json::object();
    if (given != nullptr && !given->is_null())
      arguments = given->is_string() ? parse_leniently(given->get_ref<const std::string&>())
                                     : std::optional<Json>(std::in_place, *given);
  }
  if (!arguments || !arguments->is_object()) return std::nullopt;

  call.arguments = "{";
  for (const auto& [key, value] : arguments->get_ref<const Json::object_t&>()) {
    const ValueTypes types = tools.types_of(call.name, key);
    const bool mistyped = (type_of(value) & types) == 0 && !value.is_null();
    if (call.arguments.size() > 1) call.arguments += ',';
    call.arguments += '"' + json_escaped(key) + "\":";
    const std::string bare = value.is_string() ? value.get<std::string>() : to_text(value);
    call.arguments += mistyped ? typed_value(bare, types) : to_text(value);
  }
  call.arguments += '}';
  return call;
}

}  // namespace quoll
