// What may follow "is" in an expression.

#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"

namespace quoll::jinja {
namespace {

using enum Value::Type;

template <Value::Type... kTypes>
Value has_type(const Value& self, const Arguments& /*arguments*/) {
  return Value::boolean((self.is(kTypes) || ...));
}

template <bool kWanted>
Value is_boolean(const Value& self, const Arguments& /*arguments*/) {
  return Value::boolean(self.is(kBoolean) && self.truthy() == kWanted);
}

template <Operator kOperator>
Value compares(const Value& self, const Arguments& arguments) {
  return apply(kOperator, self, arguments.required(0, "other"));
}

Value leaves(const Value& self, const Value& divisor, int remainder) {
  return Value::boolean(equal(apply(Operator::kModulo, self, divisor), Value::integer(remainder)));
}

Value is_same(const Value& self, const Arguments& arguments) {
  const Value& other = arguments.required(0, "other");
  return Value::boolean(self.type() == other.type() && equal(self, other));
}

constexpr NamedBuiltin kTests[] = {
    {"defined", [](const Value& self, const Arguments&) { return Value::boolean(self.is_defined()); }},
    {"undefined", has_type<kUndefined>},
    {"none", has_type<kNone>},
    {"string", has_type<kString>},
    {"mapping", has_type<kMapping>},
    {"iterable", has_type<kUndefined, kString, kList, kTuple, kMapping>},
    {"sequence", has_type<kUndefined, kString, kList, kTuple, kMapping>},
    {"boolean", has_type<kBoolean>},
    {"integer", has_type<kInteger>},
    {"float", has_type<kReal>},
    {"number", has_type<kBoolean, kInteger, kReal>},
    {"callable", has_type<kUndefined, kMacro, kFunction>},
    {"true", is_boolean<true>},
    {"false", is_boolean<false>},
    {"even", [](const Value& self, const Arguments&) { return leaves(self, Value::integer(2), 0); }},
    {"odd", [](const Value& self, const Arguments&) { return leaves(self, Value::integer(2), 1); }},
    {"divisibleby",
     [](const Value& self, const Arguments& by) { return leaves(self, by.required(0, "num"), 0); }},
    {"sameas", is_same},
    {"in", compares<Operator::kIn>},
    {"equalto", compares<Operator::kEqual>},
    {"eq", compares<Operator::kEqual>},
    {"==", compares<Operator::kEqual>},
    {"ne", compares<Operator::kNotEqual>},
    {"!=", compares<Operator::kNotEqual>},
    {"lessthan", compares<Operator::kLess>},
    {"lt", compares<Operator::kLess>},
    {"<", compares<Operator::kLess>},
    {"le", compares<Operator::kLessOrEqual>},
    {"<=", compares<Operator::kLessOrEqual>},
    {"greaterthan", compares<Operator::kGreater>},
    {"gt", compares<Operator::kGreater>},
    {">", compares<Operator::kGreater>},
    {"ge", compares<Operator::kGreaterOrEqual>},
    {">=", compares<Operator::kGreaterOrEqual>},
};

}  // namespace

Builtin get_test(std::string_view name) {
  const Builtin test = find_builtin(kTests, name);
  if (test == nullptr) fail("Quoll does not support the test '{}'", name);
  return test;
}

}  // namespace quoll::jinja
