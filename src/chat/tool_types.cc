#include "chat/tool_types.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "text/json.h"

namespace quoll {
namespace {

// Where a string is allowed too, longer text is not taken for a number.
constexpr size_t kMaxScalarBytes = 64;

// References may form cycles, and may multiply the work at each level.
constexpr size_t kMaxSchemaDepth = 32;
constexpr size_t kMaxSchemaWork = 1'000'000;

const Json* member(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : &*found;
}

std::string to_text(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string quoted_text(std::string_view text) { return '"' + json_escaped(text) + '"'; }

// The one spelling by which a member is looked up: 1.0 is 1.
std::string canonical_text(const Json& value) {
  if (value.is_string()) return quoted_text(value.get_ref<const std::string&>());
  const bool is_whole = value.is_number_float() && JsonTypes::of(value) == JsonTypes::kInteger &&
                        std::abs(value.get<double>()) < 0x1p53;
  return is_whole ? std::to_string(value.get<int64_t>()) : to_text(value);
}

// By its spelling, unlike JsonTypes::of: 1.0 is a fraction.
unsigned type_of(const Json& value) {
  return value.is_number_float() ? JsonTypes::kFraction : JsonTypes::of(value);
}

bool is_any(const ValueTypes& types) { return types.open == JsonTypes::kAll; }
bool is_none(const ValueTypes& types) { return types.open == 0 && types.members.empty(); }

ValueTypes either(ValueTypes a, ValueTypes b) {
  a.open |= b.open;
  a.members.merge(b.members);
  return a;
}

ValueTypes both(ValueTypes a, ValueTypes b) {
  std::erase_if(a.members,
                [&](const auto& m) { return (m.second & b.open) == 0 && !b.members.contains(m.first); });
  std::erase_if(b.members, [&](const auto& m) { return (m.second & a.open) == 0; });
  a.open &= b.open;
  a.members.merge(b.members);
  return a;
}

// Two schemas for one key hold together where they can. Otherwise they come from different alternatives.
ValueTypes combined(const ValueTypes& a, const ValueTypes& b) {
  ValueTypes common = both(a, b);
  return is_none(common) ? either(a, b) : common;
}

ValueTypes only_value(const Json& value) {
  if (value.is_structured()) return {type_of(value)};
  return {0, {{canonical_text(value), JsonTypes::of(value)}}};
}

ValueTypes type_named(const Json& name) {
  return {JsonTypes::named(name.is_string() ? ascii_lowercase(name.get_ref<const std::string&>()) : "")
              .value_or(JsonTypes::kAll)};
}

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
    return parse_json_text<Json>(repaired(text), {.max_keys = 10'000, .first_key_wins = true});
  } catch (const JsonFault&) {
    return std::nullopt;
  }
}

// The value as JSON, if it is of one of the types and no string.
std::optional<std::string> converted(std::string_view text, unsigned types) {
  const bool string_allowed = (types & JsonTypes::kString) != 0;
  text = trimmed(text);
  if (!string_allowed) {
    const std::string word = ascii_lowercase(text.substr(0, 6));
    if ((types & JsonTypes::kBoolean) != 0 && (word == "true" || word == "false")) return word;
    if ((types & JsonTypes::kNull) != 0 && text.empty()) return "null";
  }
  std::optional<Json> value = parse_leniently(text);
  if (value && value->is_string() && !string_allowed) {  // quoted, though it should not be
    const std::string inner = value->get<std::string>();
    value = parse_leniently(inner);
    if (value && (type_of(*value) & types) != 0) return to_text(*value);
    return std::nullopt;
  }
  if (!value || value->is_string()) return std::nullopt;
  if (value->is_number_float() && (types & JsonTypes::kInteger) != 0) {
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

// Follows one function's schema through its references and alternatives.
class ToolTypes::SchemaReader {
 public:
  SchemaReader(const Json& root, size_t& work) : root_(root), work_(work) {}

  void add_parameters(const Json& schema, Function& out, size_t depth = 0) {
    if (!may_visit(schema, depth)) return;
    // An alternative that only constrains a property must not widen its type.
    const auto add = [&](ValueTypes& known, const Json& property) {
      ValueTypes found = types(property);
      if (!is_any(found))
        known = is_any(known) ? std::move(found) : either(std::move(known), std::move(found));
    };
    for (const auto& [key, property] : entries(schema, "properties")) add(out.parameters[key], property);
    for (const auto& [source, property] : entries(schema, "patternProperties"))
      if (spend(256 + 16 * source.size()))
        if (std::optional<Pattern> pattern = Pattern::parse(source))
          out.patterns.emplace_back(std::move(*pattern), types(property));
    if (const Json* others = member(schema, "additionalProperties")) add(out.others, *others);
    for (const char* key : {"anyOf", "oneOf", "allOf"})
      if (const Json* parts = member(schema, key))
        for (const Json& part : *parts) add_parameters(part, out, depth + 1);
    if (const Json* target = referenced(schema)) add_parameters(*target, out, depth + 1);
  }

 private:
  ValueTypes types(const Json& schema, size_t depth = 0) {
    if (!may_visit(schema, depth)) return {};
    ValueTypes result;
    const auto narrow = [&](ValueTypes allowed) { result = both(std::move(result), std::move(allowed)); };
    const auto narrow_to_any_of = [&](const char* key, const auto& read) {
      const Json* list = member(schema, key);
      if (list == nullptr) return;
      ValueTypes all{0};
      for (const Json& item : *list)
        all = either(std::move(all), read(item));  // a lone value is a list of itself
      narrow(std::move(all));
    };
    const auto inner = [&](const Json& part) { return types(part, depth + 1); };
    const auto listed = [&](const Json& value) {
      const size_t bytes = value.is_string() ? value.get_ref<const std::string&>().size() : 0;
      return spend(1 + bytes / 16) ? only_value(value) : ValueTypes{type_of(value)};
    };

    narrow_to_any_of("type", type_named);
    narrow_to_any_of("enum", listed);
    if (const Json* value = member(schema, "const")) narrow(listed(*value));
    narrow_to_any_of("anyOf", inner);
    narrow_to_any_of("oneOf", inner);
    if (const Json* parts = member(schema, "allOf"))
      for (const Json& part : *parts)
        if (spend(result.members.size())) narrow(inner(part));
    if (const Json* target = referenced(schema)) narrow(inner(*target));
    if (const Json* nullable = member(schema, "nullable"); nullable != nullptr && *nullable == true)
      result.open |= JsonTypes::kNull;
    return is_none(result) ? ValueTypes() : result;
  }

  bool spend(size_t work) { return (work_ += work) <= kMaxSchemaWork; }

  bool may_visit(const Json& schema, size_t depth) {
    return schema.is_object() && depth <= kMaxSchemaDepth && spend(1);
  }

  static const Json::object_t& entries(const Json& schema, const char* key) {
    static const Json::object_t kNone;
    const Json* object = member(schema, key);
    return object != nullptr && object->is_object() ? object->get_ref<const Json::object_t&>() : kNone;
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
  size_t& work_;
};

ToolTypes::ToolTypes(std::span<const std::string> tools) {
  size_t work = 0;
  for (const std::string& text : tools) {
    const Json tool = parse_json(text, "A tool");
    const Json* definition = member(tool, "function");
    const Json* name = definition == nullptr ? nullptr : member(*definition, "name");
    if (name == nullptr || !name->is_string()) continue;
    Function& function = functions_[name->get<std::string>()];
    if (const Json* schema = member(*definition, "parameters"))
      SchemaReader(*schema, work).add_parameters(*schema, function);
  }
}

bool ToolTypes::may_have(std::string_view function, std::string_view parameter) const {
  const auto found = functions_.find(function);
  if (found == functions_.end()) return true;
  const Function& known = found->second;
  return known.parameters.empty() || known.parameters.contains(parameter) ||
         std::any_of(known.patterns.begin(), known.patterns.end(),
                     [&](const auto& entry) { return entry.first.is_found_in(parameter); });
}

ValueTypes ToolTypes::types_of(std::string_view function, std::string_view parameter) const {
  const auto found = functions_.find(function);
  if (found == functions_.end()) return {};
  const Function& known = found->second;
  std::optional<ValueTypes> result;
  if (const auto own = known.parameters.find(parameter); own != known.parameters.end()) result = own->second;
  for (const auto& [pattern, types] : known.patterns)
    if (pattern.is_found_in(parameter)) result = result ? combined(*result, types) : types;
  return std::move(result).value_or(known.others);
}

std::string typed_value(std::string_view text, const ValueTypes& types) {
  std::string string = quoted_text(text);
  if (types.members.contains(string) || is_surely_string(text, types)) return string;
  const bool any_string = (types.open & JsonTypes::kString) != 0;
  if (!any_string) {  // a member may be padded or quoted
    if (std::string bare = quoted_text(trimmed(text)); types.members.contains(bare)) return bare;
    if (const auto value = parse_leniently(text); value && types.members.contains(canonical_text(*value)))
      return canonical_text(*value);
  }

  unsigned listed = 0;
  for (const auto& [spelling, type] : types.members) listed |= type & ~unsigned{JsonTypes::kString};
  if (const std::optional<std::string> value = converted(text, types.open)) return *value;
  const std::optional<std::string> value = converted(text, types.open | listed);
  return value && (!any_string || types.members.contains(*value)) ? *value : string;
}

bool is_surely_string(std::string_view text, const ValueTypes& types) {
  if (types.open == JsonTypes::kString && types.members.empty()) return true;
  if ((types.open & JsonTypes::kString) == 0 || text.size() <= kMaxScalarBytes) return false;
  const std::string_view start = trimmed(text.substr(0, kMaxScalarBytes));
  return !(start.starts_with('[') && (types.open & JsonTypes::kArray) != 0) &&
         !(start.starts_with('{') && (types.open & JsonTypes::kObject) != 0);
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
    const bool mistyped =
        (type_of(value) & types.open) == 0 && !value.is_null() && !types.members.contains(to_text(value));
    if (call.arguments.size() > 1) call.arguments += ',';
    call.arguments += quoted_text(key) + ':';
    const std::string bare = value.is_string() ? value.get<std::string>() : to_text(value);
    call.arguments += mistyped ? typed_value(bare, types) : to_text(value);
  }
  call.arguments += '}';
  return call;
}

}  // namespace quoll
