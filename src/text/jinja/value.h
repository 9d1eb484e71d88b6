#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/text.h"

namespace quoll::jinja {

// Holds JSON's signed and unsigned 64-bit integers alike. Arithmetic fails past them.
__extension__ using Integer = __int128;

class Value;
struct Arguments;
struct Node;

using List = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;

// A filter, test, method or global function. `self` is what it is applied to.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);

// What an expression gives. Immutable, except for a namespace, and cheap to copy.
class Value {
 public:
  enum class Type {
    kUndefined,
    kNone,
    kBoolean,
    kInteger,
    kReal,
    kString,
    kList,
    kTuple,
    kMapping,
    kNamespace,
    kLoop,
    kMacro,
    kFunction,
  };

  Value() = default;
  Value(const Value&);
  Value(Value&&) noexcept = default;
  Value& operator=(const Value&);
  Value& operator=(Value&&) noexcept;
  ~Value();

  // `name` is what was looked for; errors show it.
  static Value undefined(std::string_view name);
  static Value none() { return Value(Type::kNone); }
  static Value boolean(bool value);
  static Value integer(Integer value);
  static Value real(double value);
  static Value string(Text text);
  static Value string(std::string_view bytes) { return string(Text(bytes)); }
  static Value list(List items, Type type = Type::kList);
  static Value tuple(List items) { return list(std::move(items), Type::kTuple); }
  static Value mapping(Entries entries);
  static Value loop(const Value& list, size_t index);
  static Value function(Builtin builtin, Value self);
  // These two borrow, so that a namespace that holds itself does not leak.
  static Value namespace_of(Entries& entries);
  static Value macro(const Node& definition);

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is_defined() const { return !is(Type::kUndefined); }
  bool is_string() const { return is(Type::kString); }
  bool is_whole() const { return is(Type::kInteger) || is(Type::kBoolean); }
  bool is_number() const { return is_whole() || is(Type::kReal); }
  bool is_list() const { return is(Type::kList) || is(Type::kTuple); }
  bool truthy() const;

  // "a string", or "the undefined value x", for errors.
  std::string describe() const;

  // Each fails if the value is of another type.
  Integer as_integer() const;
  double as_real() const;
  const Text& as_text() const;
  std::string_view as_bytes() const { return as_text().bytes(); }
  const List& as_list() const;        // of a list, a tuple or a loop
  const Entries& as_entries() const;  // of a mapping or a namespace

  // Each needs the type that it names.
  Entries& namespace_entries() const { return *scalar_.entries; }
  const Node& macro_definition() const { return *scalar_.definition; }
  size_t loop_index() const { return static_cast<size_t>(scalar_.integer); }
  Value call_function(const Arguments& arguments) const;

 private:
  explicit Value(Type type) : type_(type) {}
  void hold(const Value& part);
  void expect(bool matches, std::string_view wanted) const;

  union Scalar {
    Integer integer;
    double real;
    Entries* entries;
    const Node* definition;
    Builtin builtin;
  } scalar_{};
  std::shared_ptr<const void> object_;  // a Text, a List, Entries, or a method's Value
  Type type_ = Type::kUndefined;
  uint32_t depth_ = 0;  // of the containers in it; bounds every recursion over values, destruction too
};

struct Arguments {
  List positional;
  std::vector<std::pair<std::string_view, Value>> named;

  // The argument at this position or of this name; null if there is neither.
  const Value* find(size_t position, std::string_view name) const;
  // The same, but none counts as absent.
  const Value* optional(size_t position, std::string_view name) const;
  const Value& required(size_t position, std::string_view name) const;
  bool flag(size_t position, std::string_view name) const;
};

bool equal(const Value& a, const Value& b);
bool less(const Value& a, const Value& b);

const Value* find_entry(const Entries& entries, const Value& key);
void set_entry(Entries& entries, const Value& key, Value value);

}  // namespace quoll::jinja
