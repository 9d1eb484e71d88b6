#pragma once

#include <cstddef>

#include "text/jinja/value.h"

namespace quoll::jinja {

enum class Operator {
  kAdd,
  kSubtract,
  kConcatenate,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

Value apply(Operator op, const Value& left, const Value& right);

// A list of what a loop over the value visits: a string's characters, a mapping's keys.
Value iterate(const Value& value);
size_t length(const Value& value);

// object.name prefers a method to an item of that name, and object[key] the item.
Value get_attribute(const Value& object, const Value& name);
Value get_item(const Value& object, const Value& key);

// A bound that is left out is none.
Value slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace quoll::jinja
