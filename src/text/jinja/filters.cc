// What may follow "|" in an expression.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <numeric>

#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace quoll::jinja {
namespace {

using enum Value::Type;

Value call_method(const Value& self, std::string_view name, const Arguments& arguments = {}) {
  return find_method(self, name)(self, arguments);
}

Arguments skip_arguments(const Arguments& arguments, size_t count) {
  const auto first = arguments.positional.begin() + static_cast<ptrdiff_t>(count);
  return {List(first, arguments.positional.end()), arguments.named};
}

// Follows a path such as "function.name". With no path it gives the item itself.
Value follow(Value item, const Value* path) {
  if (path == nullptr) return item;
  if (!path->is_string()) return get_item(item, *path);
  for (Text& step : split(path->as_text(), ".", SIZE_MAX, Side::kLeft)) {
    const std::string name(step.bytes());
    const bool is_index = !name.empty() && name.find_first_not_of("0123456789") == std::string::npos;
    item = get_item(item, is_index ? Value::integer(std::strtoull(name.c_str(), nullptr, 10))
                                   : Value::string(std::move(step)));
  }
  return item;
}

// What sort, unique, min and max compare each item by.
List keys_of(const List& items, const Value* path, bool case_sensitive) {
  List keys;
  for (const Value& item : items) {
    Value key = follow(item, path);
    keys.push_back(key.is_string() && !case_sensitive ? call_method(key, "lower") : std::move(key));
  }
  return keys;
}

Value sorted_by(const List& items, const List& keys, bool descending) {
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    return descending ? less(keys[b], keys[a]) : less(keys[a], keys[b]);
  });
  List sorted;
  for (const size_t index : order) sorted.push_back(items[index]);
  return Value::list(std::move(sorted));
}

// An indent is a string, or a number of spaces.
Text indent_of(const Value& width) {
  return width.is_string() ? width.as_text()
                           : apply(Operator::kMultiply, Value::string(" "), width).as_text();
}

std::optional<double> parse_number(const Value& value) {
  if (value.is_number()) return value.as_real();
  if (!value.is_defined()) fail("{} is not a number", value.describe());
  if (!value.is_string()) return std::nullopt;
  const std::string digits(strip(value.as_text(), Side::kBoth).bytes());
  char* end = nullptr;
  const double number = std::strtod(digits.c_str(), &end);
  const bool decimal = !digits.empty() && digits.find_first_of("xX") == std::string::npos;
  return decimal && end == digits.data() + digits.size() ? std::optional(number) : std::nullopt;
}

Value int_filter(const Value& self, const Arguments& arguments) {
  if (self.is_whole()) return Value::integer(self.as_integer());
  const auto number = parse_number(self);
  if (number && !std::isnan(*number))
    return Value::integer(static_cast<Integer>(std::clamp(*number, -1e30, 1e30)));
  const Value* fallback = arguments.find(0, "default");
  return fallback != nullptr ? *fallback : Value::integer(0);
}

Value float_filter(const Value& self, const Arguments& arguments) {
  if (const auto number = parse_number(self)) return Value::real(*number);
  const Value* fallback = arguments.find(0, "default");
  return fallback != nullptr ? *fallback : Value::real(0);
}

Value abs_filter(const Value& self, const Arguments& /*arguments*/) {
  return apply(Operator::kMultiply, Value::integer(self.as_real() < 0 ? -1 : 1), self);
}

Value json_filter(const Value& self, const Arguments& arguments) {
  JsonStyle style{.ascii = arguments.flag(0, "ensure_ascii"), .sort_keys = arguments.flag(3, "sort_keys")};
  if (const Value* indent = arguments.optional(1, "indent")) {
    style.indent = indent_of(*indent);
    style.item_separator = Text(",");
  }
  if (const Value* separators = arguments.optional(2, "separators")) {
    style.item_separator = get_item(*separators, Value::integer(0)).as_text();
    style.key_separator = get_item(*separators, Value::integer(1)).as_text();
  }
  return Value::string(to_json(self, style));
}

Value default_filter(const Value& self, const Arguments& arguments) {
  if (arguments.flag(1, "boolean") ? self.truthy() : self.is_defined()) return self;
  const Value* fallback = arguments.find(0, "default_value");
  return fallback != nullptr ? *fallback : Value::string("");
}

Value trim_filter(const Value& self, const Arguments& arguments) {
  return call_method(to_string(self), "strip", arguments);
}

Value replace_filter(const Value& self, const Arguments& arguments) {
  Arguments strings{
      .positional = {to_string(arguments.required(0, "old")), to_string(arguments.required(1, "new"))}};
  if (const Value* count = arguments.optional(2, "count")) strings.positional.push_back(*count);
  return call_method(to_string(self), "replace", strings);
}

template <Case kCase>
Value case_filter(const Value& self, const Arguments& /*arguments*/) {
  return Value::string(change_case(to_string(self).as_text(), kCase));
}

Value indent_filter(const Value& self, const Arguments& arguments) {
  const Value* width = arguments.find(0, "width");
  const Text indent = indent_of(width != nullptr ? *width : Value::integer(4));
  Text ended = self.as_text();
  ended.append("\n");
  const std::vector<Text> lines = split_lines(ended);
  Text text;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) text.append("\n");
    if (i == 0 ? arguments.flag(1, "first") : lines[i].size() > 0 || arguments.flag(2, "blank"))
      text.append(indent);
    text.append(lines[i]);
  }
  return Value::string(std::move(text));
}

Value join_filter(const Value& self, const Arguments& arguments) {
  const Value items = iterate(self);
  const Value* separator = arguments.find(0, "d");
  Budget::spend(items.as_list().size());
  Text text;
  for (const Value& item : items.as_list()) {
    if (separator != nullptr && &item != items.as_list().data()) append_printed(text, *separator);
    append_printed(text, follow(item, arguments.optional(1, "attribute")));
  }
  return Value::string(std::move(text));
}

Value items_filter(const Value& self, const Arguments& /*arguments*/) {
  if (!self.is_defined()) return Value::list({});
  if (!self.is(kMapping)) fail("the filter 'items' needs a mapping, but got {}", self.describe());
  return call_method(self, "items");
}

Value length_filter(const Value& self, const Arguments& /*arguments*/) {
  return Value::integer(length(self));
}

Value string_filter(const Value& self, const Arguments& /*arguments*/) { return to_string(self); }

Value reverse_filter(const Value& self, const Arguments& /*arguments*/) {
  return slice(self.is_string() ? self : iterate(self), Value::none(), Value::none(), Value::integer(-1));
}

template <int kIndex>
Value item_filter(const Value& self, const Arguments& /*arguments*/) {
  return get_item(self.is_string() ? self : iterate(self), Value::integer(kIndex));
}

Value map_filter(const Value& self, const Arguments& arguments) {
  List mapped;
  const Value items = iterate(self.truthy() ? self : Value());
  for (const Value& item : items.as_list()) {
    if (arguments.positional.empty()) {
      const Value found = follow(item, &arguments.required(0, "attribute"));
      const Value* fallback = arguments.optional(1, "default");
      mapped.push_back(found.is_defined() || fallback == nullptr ? found : *fallback);
    } else {
      mapped.push_back(get_filter(arguments.positional[0].as_bytes())(item, skip_arguments(arguments, 1)));
    }
  }
  return Value::list(std::move(mapped));
}

// The arguments are a path if kByAttribute, then a test and its own arguments.
template <bool kKeep, bool kByAttribute>
Value select_filter(const Value& self, const Arguments& arguments) {
  const Value* path = kByAttribute ? &arguments.required(0, "attribute") : nullptr;
  const size_t test_at = kByAttribute ? 1 : 0;
  const Builtin test =
      test_at < arguments.positional.size() ? get_test(arguments.positional[test_at].as_bytes()) : nullptr;
  const Arguments rest = test != nullptr ? skip_arguments(arguments, test_at + 1) : Arguments{};
  const Value items = iterate(self.truthy() ? self : Value());
  Budget::spend(items.as_list().size());
  List kept;
  for (const Value& item : items.as_list()) {
    const Value subject = follow(item, path);
    if ((test != nullptr ? test(subject, rest) : subject).truthy() == kKeep) kept.push_back(item);
  }
  return Value::list(std::move(kept));
}

Value sort_filter(const Value& self, const Arguments& arguments) {
  const Value items = iterate(self);
  const List keys =
      keys_of(items.as_list(), arguments.optional(2, "attribute"), arguments.flag(1, "case_sensitive"));
  return sorted_by(items.as_list(), keys, arguments.flag(0, "reverse"));
}

Value dictsort_filter(const Value& self, const Arguments& arguments) {
  const Value pairs = items_filter(self, {});
  const Value* by = arguments.find(1, "by");
  const Value column = Value::integer(by != nullptr && by->as_bytes() == "value" ? 1 : 0);
  const List keys = keys_of(pairs.as_list(), &column, arguments.flag(0, "case_sensitive"));
  return sorted_by(pairs.as_list(), keys, arguments.flag(2, "reverse"));
}

template <bool kLargest>
Value extreme_filter(const Value& self, const Arguments& arguments) {
  const Value items = iterate(self);
  const List keys =
      keys_of(items.as_list(), arguments.optional(1, "attribute"), arguments.flag(0, "case_sensitive"));
  return get_item(sorted_by(items.as_list(), keys, kLargest), Value::integer(0));
}

Value unique_filter(const Value& self, const Arguments& arguments) {
  const Value items = iterate(self);
  const List keys =
      keys_of(items.as_list(), arguments.optional(1, "attribute"), arguments.flag(0, "case_sensitive"));
  Entries seen;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (find_entry(seen, keys[i]) == nullptr) seen.emplace_back(keys[i], items.as_list()[i]);
  }
  return call_method(Value::mapping(std::move(seen)), "values");
}

Value sum_filter(const Value& self, const Arguments& arguments) {
  const Value* start = arguments.find(1, "start");
  Value sum = start != nullptr ? *start : Value::integer(0);
  const Value items = iterate(self);
  Budget::spend(items.as_list().size());
  for (const Value& item : items.as_list()) {
    sum = apply(Operator::kAdd, sum, follow(item, arguments.optional(0, "attribute")));
  }
  return sum;
}

constexpr NamedBuiltin kFilters[] = {
    {"trim", trim_filter},
    {"length", length_filter},
    {"count", length_filter},
    {"tojson", json_filter},
    {"string", string_filter},
    {"safe", string_filter},
    {"items", items_filter},
    {"default", default_filter},
    {"d", default_filter},
    {"join", join_filter},
    {"replace", replace_filter},
    {"indent", indent_filter},
    {"upper", case_filter<Case::kUpper>},
    {"lower", case_filter<Case::kLower>},
    {"capitalize", case_filter<Case::kCapital>},
    {"title", case_filter<Case::kTitleFilter>},
    {"int", int_filter},
    {"float", float_filter},
    {"abs", abs_filter},
    {"list", [](const Value& self, const Arguments&) { return Value::list(iterate(self).as_list()); }},
    {"first", item_filter<0>},
    {"last", item_filter<-1>},
    {"reverse", reverse_filter},
    {"map", map_filter},
    {"select", select_filter<true, false>},
    {"reject", select_filter<false, false>},
    {"selectattr", select_filter<true, true>},
    {"rejectattr", select_filter<false, true>},
    {"sort", sort_filter},
    {"dictsort", dictsort_filter},
    {"unique", unique_filter},
    {"min", extreme_filter<false>},
    {"max", extreme_filter<true>},
    {"sum", sum_filter},
};

}  // namespace

Builtin get_filter(std::string_view name) {
  const Builtin filter = find_builtin(kFilters, name);
  if (filter == nullptr) fail("Quoll does not support the filter '{}'", name);
  return filter;
}

}  // namespace quoll::jinja
