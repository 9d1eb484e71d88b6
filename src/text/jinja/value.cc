#include "text/jinja/value.h"

#include <algorithm>

#include "text/jinja/limits.h"

namespace quoll::jinja {

using enum Value::Type;

// Out of line, to keep the reference counting out of every expression that handles a value.
Value::Value(const Value&) = default;
Value& Value::operator=(const Value& other) { return *this = Value(other); }
Value& Value::operator=(Value&&) noexcept = default;
Value::~Value() = default;

Value Value::undefined(std::string_view name) {
  constexpr size_t kShownBytes = 80;
  Value value;
  if (name.size() <= kShownBytes) value.object_ = std::make_shared<const Text>(name);
  return value;
}

Value Value::boolean(bool value) {
  Value result(kBoolean);
  result.scalar_.integer = value ? 1 : 0;
  return result;
}

Value Value::integer(Integer value) {
  constexpr Integer kLimit = Integer{1} << 64;
  if (value >= kLimit || value <= -kLimit) fail("an integer needs more than 64 bits");
  Value result(kInteger);
  result.scalar_.integer = value;
  return result;
}

Value Value::real(double value) {
  Value result(kReal);
  result.scalar_.real = value;
  return result;
}

Value Value::string(Text text) {
  Budget::spend(2);
  Value result(kString);
  result.object_ = std::make_shared<const Text>(std::move(text));
  return result;
}

void Value::hold(const Value& part) {
  if (part.depth_ >= kMaxValueDepth) fail("a value nests more than {} levels deep", kMaxValueDepth);
  depth_ = std::max(depth_, part.depth_ + 1);
}

Value Value::list(List items, Type type) {
  if (items.size() > kMaxItems) fail("a list has more than {} items", kMaxItems);
  Budget::spend(2 * items.size());
  Value result(type);
  for (const Value& item : items) result.hold(item);
  result.object_ = std::make_shared<const List>(std::move(items));
  return result;
}

Value Value::mapping(Entries entries) {
  Budget::spend(4 * entries.size());
  Value result(kMapping);
  for (const auto& [key, item] : entries) {
    result.hold(key);
    result.hold(item);
  }
  result.object_ = std::make_shared<const Entries>(std::move(entries));
  return result;
}

Value Value::loop(const Value& list, size_t index) {
  Value result = list;
  result.type_ = kLoop;
  result.scalar_.integer = index;
  return result;
}

Value Value::function(Builtin builtin, Value self) {
  Value result(kFunction);
  result.hold(self);
  result.scalar_.builtin = builtin;
  result.object_ = std::make_shared<const Value>(std::move(self));
  return result;
}

Value Value::namespace_of(Entries& entries) {
  Value result(kNamespace);
  result.scalar_.entries = &entries;
  return result;
}

Value Value::macro(const Node& definition) {
  Value result(kMacro);
  result.scalar_.definition = &definition;
  return result;
}

bool Value::truthy() const {
  switch (type_) {
    case kUndefined:
    case kNone: return false;
    case kBoolean:
    case kInteger: return scalar_.integer != 0;
    case kReal: return scalar_.real != 0;
    case kString: return as_text().size() != 0;
    case kList:
    case kTuple: return !as_list().empty();
    case kMapping: return !as_entries().empty();
    default: return true;
  }
}

std::string Value::describe() const {
  if (!is_defined() && object_) {
    return fmt::format("the undefined value '{}'", static_cast<const Text*>(object_.get())->bytes());
  }
  constexpr const char* kNames[] = {"an undefined value", "none",        "a boolean", "an integer",
                                    "a real number",      "a string",    "a list",    "a tuple",
                                    "a mapping",          "a namespace", "a loop",    "a macro",
                                    "a function"};
  return kNames[static_cast<size_t>(type_)];
}

void Value::expect(bool matches, std::string_view wanted) const {
  if (!matches) fail("expected {}, but got {}", wanted, describe());
}

Integer Value::as_integer() const {
  expect(is_whole(), "an integer");
  return scalar_.integer;
}

double Value::as_real() const {
  expect(is_number(), "a number");
  return is(kReal) ? scalar_.real : static_cast<double>(scalar_.integer);
}

const Text& Value::as_text() const {
  expect(is_string(), "a string");
  return *static_cast<const Text*>(object_.get());
}

const List& Value::as_list() const {
  expect(is_list() || is(kLoop), "a list");
  return *static_cast<const List*>(object_.get());
}

const Entries& Value::as_entries() const {
  if (is(kNamespace)) return *scalar_.entries;
  expect(is(kMapping), "a mapping");
  return *static_cast<const Entries*>(object_.get());
}

Value Value::call_function(const Arguments& arguments) const {
  return scalar_.builtin(*static_cast<const Value*>(object_.get()), arguments);
}

const Value* Arguments::find(size_t position, std::string_view name) const {
  if (position < positional.size()) return &positional[position];
  for (const auto& [key, value] : named) {
    if (key == name) return &value;
  }
  return nullptr;
}

const Value* Arguments::optional(size_t position, std::string_view name) const {
  const Value* value = find(position, name);
  return value != nullptr && value->is(kNone) ? nullptr : value;
}

const Value& Arguments::required(size_t position, std::string_view name) const {
  const Value* value = find(position, name);
  if (value == nullptr) fail("the argument '{}' is missing", name);
  return *value;
}

bool Arguments::flag(size_t position, std::string_view name) const {
  const Value* value = find(position, name);
  return value != nullptr && value->truthy();
}

bool equal(const Value& a, const Value& b) {
  Budget::spend(1);
  if (a.is_whole() && b.is_whole()) return a.as_integer() == b.as_integer();
  if (a.is_number() && b.is_number()) return a.as_real() == b.as_real();
  if (a.type() != b.type()) return false;
  switch (a.type()) {
    case kUndefined:
    case kNone: return true;
    case kString:
      Budget::spend_bytes(std::min(a.as_text().size(), b.as_text().size()));
      return a.as_bytes() == b.as_bytes();
    case kList:
    case kTuple: return std::ranges::equal(a.as_list(), b.as_list(), equal);
    case kMapping:
      return a.as_entries().size() == b.as_entries().size() &&
             std::ranges::all_of(a.as_entries(), [&](const auto& entry) {
               const Value* other = find_entry(b.as_entries(), entry.first);
               return other != nullptr && equal(entry.second, *other);
             });
    case kNamespace: return &a.namespace_entries() == &b.namespace_entries();
    case kMacro: return &a.macro_definition() == &b.macro_definition();
    default: return false;
  }
}

bool less(const Value& a, const Value& b) {
  Budget::spend(1);
  if (a.is_whole() && b.is_whole()) return a.as_integer() < b.as_integer();
  if (a.is_number() && b.is_number()) return a.as_real() < b.as_real();
  if (a.is_string() && b.is_string()) {
    Budget::spend_bytes(std::min(a.as_text().size(), b.as_text().size()));
    return a.as_bytes() < b.as_bytes();  // UTF-8 sorts as its code points do
  }
  if (!a.is_list() || a.type() != b.type()) fail("cannot compare {} with {}", a.describe(), b.describe());
  const auto [left, right] = std::ranges::mismatch(a.as_list(), b.as_list(), equal);
  return right != b.as_list().end() && (left == a.as_list().end() || less(*left, *right));
}

const Value* find_entry(const Entries& entries, const Value& key) {
  for (const auto& [known, value] : entries) {
    if (equal(known, key)) return &value;
  }
  return nullptr;
}

void set_entry(Entries& entries, const Value& key, Value value) {
  for (auto& [known, held] : entries) {
    if (equal(known, key)) {
      held = std::move(value);
      return;
    }
  }
  entries.emplace_back(key, std::move(value));
}

}  // namespace quoll::jinja
