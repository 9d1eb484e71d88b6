#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"
#include "text/jinja/printing.h"

namespace quoll::jinja {
namespace {

using enum Value::Type;
using enum Operator;

Value concatenate(const Value& left, const Value& right) {
  Text text;
  append_printed(text, left);
  append_printed(text, right);
  return Value::string(std::move(text));
}

Value join_lists(const Value& left, const Value& right) {
  List items = left.as_list();
  items.insert(items.end(), right.as_list().begin(), right.as_list().end());
  return Value::list(std::move(items), left.type());
}

Value repeat(const Value& sequence, Integer times) {
  if (!sequence.truthy()) return sequence;
  if (sequence.is_string()) {
    Text text;
    for (Integer i = 0; i < times; ++i) text.append(sequence.as_text());
    return Value::string(std::move(text));
  }
  List items;
  for (Integer i = 0; i < times && items.size() <= kMaxItems; ++i) {
    items.insert(items.end(), sequence.as_list().begin(), sequence.as_list().end());
  }
  return Value::list(std::move(items), sequence.type());
}

Integer multiply(Integer a, Integer b) {
  if (std::abs(static_cast<double>(a) * static_cast<double>(b)) > 0x1p65) {
    fail("an integer needs more than 64 bits");
  }
  return a * b;
}

Integer power(Integer base, Integer exponent) {
  Integer result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = multiply(result, base);
    if (exponent > 1) base = multiply(base, base);
  }
  return result;
}

// In Python a remainder has the sign of the divisor.
template <class Number>
Number with_sign_of(Number divisor, Number remainder) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

Integer whole_arithmetic(Operator op, Integer a, Integer b) {
  switch (op) {
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return multiply(a, b);
    case kFloorDivide: return (a - with_sign_of(b, a % b)) / b;
    case kModulo: return with_sign_of(b, a % b);
    default: return power(a, b);
  }
}

double real_arithmetic(Operator op, double a, double b) {
  switch (op) {
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return a * b;
    case kDivide: return a / b;
    case kFloorDivide: return std::round((a - with_sign_of(b, std::fmod(a, b))) / b);
    case kModulo: return with_sign_of(b, std::fmod(a, b));
    default: return std::pow(a, b);
  }
}

Value arithmetic(Operator op, const Value& left, const Value& right) {
  const auto is_sequence = [](const Value& value) { return value.is_string() || value.is_list(); };
  if (op == kAdd && is_sequence(left) && left.type() == right.type()) {
    return left.is_string() ? concatenate(left, right) : join_lists(left, right);
  }
  if (op == kMultiply && is_sequence(left) && right.is_whole()) return repeat(left, right.as_integer());
  if (op == kMultiply && left.is_whole() && is_sequence(right)) return repeat(right, left.as_integer());
  if (!left.is_number() || !right.is_number()) {
    fail("cannot {} {} and {}", op == kAdd ? "add" : "calculate with", left.describe(), right.describe());
  }
  if ((op == kDivide || op == kFloorDivide || op == kModulo) && !right.truthy()) fail("division by zero");
  const bool whole =
      left.is_whole() && right.is_whole() && op != kDivide && (op != kPower || right.as_real() >= 0);
  return whole ? Value::integer(whole_arithmetic(op, left.as_integer(), right.as_integer()))
               : Value::real(real_arithmetic(op, left.as_real(), right.as_real()));
}

bool contains(const Value& container, const Value& item) {
  if (container.is_string()) {
    Budget::spend_bytes(container.as_text().size());
    return container.as_bytes().find(item.as_bytes()) != std::string_view::npos;
  }
  if (container.is(kMapping)) return find_entry(container.as_entries(), item) != nullptr;
  const Value items = iterate(container);
  return std::ranges::any_of(items.as_list(), [&](const Value& other) { return equal(item, other); });
}

Value loop_attribute(const Value& loop, std::string_view name) {
  const List& items = loop.as_list();
  const size_t index = loop.loop_index();
  const size_t after = items.size() - index - 1;
  if (name == "index0") return Value::integer(index);
  if (name == "index") return Value::integer(index + 1);
  if (name == "revindex0") return Value::integer(after);
  if (name == "revindex") return Value::integer(after + 1);
  if (name == "length") return Value::integer(items.size());
  if (name == "first") return Value::boolean(index == 0);
  if (name == "last") return Value::boolean(after == 0);
  if (name == "previtem" && index > 0) return items[index - 1];
  if (name == "nextitem" && after > 0) return items[index + 1];
  return Value::undefined(name);
}

std::optional<Value> find_bound_method(const Value& object, const Value& name) {
  const Builtin method = name.is_string() ? find_method(object, name.as_bytes()) : nullptr;
  if (method == nullptr) return std::nullopt;
  return Value::function(method, object);
}

// The items that a slice takes from a sequence.
struct Stride {
  Integer first;
  Integer step;
  size_t count;

  size_t at(size_t i) const { return static_cast<size_t>(first + step * i); }
};

Stride resolve_slice(Integer size, const Value& start, const Value& stop, const Value& step_value) {
  const Integer step = step_value.is(kNone) ? 1 : step_value.as_integer();
  if (step == 0) fail("a slice's step is zero");
  const Integer low = step > 0 ? 0 : -1;
  const Integer high = size + low;
  const auto bound = [&](const Value& value, Integer absent) {
    if (value.is(kNone)) return absent;
    const Integer index = value.as_integer();
    return std::clamp(index < 0 ? index + size : index, low, high);
  };
  const Integer first = bound(start, step > 0 ? low : high);
  const Integer distance = bound(stop, step > 0 ? high : low) - first;
  const Integer count = (distance + step - (step > 0 ? 1 : -1)) / step;
  return {first, step, static_cast<size_t>(std::max<Integer>(count, 0))};
}

}  // namespace

Value apply(Operator op, const Value& left, const Value& right) {
  switch (op) {
    case kConcatenate: return concatenate(left, right);
    case kEqual: return Value::boolean(equal(left, right));
    case kNotEqual: return Value::boolean(!equal(left, right));
    case kLess: return Value::boolean(less(left, right));
    case kLessOrEqual: return Value::boolean(less(left, right) || equal(left, right));
    case kGreater: return Value::boolean(less(right, left));
    case kGreaterOrEqual: return Value::boolean(less(right, left) || equal(left, right));
    case kIn: return Value::boolean(contains(right, left));
    case kNotIn: return Value::boolean(!contains(right, left));
    default: return arithmetic(op, left, right);
  }
}

Value iterate(const Value& value) {
  if (value.is_list()) return value;
  List items;
  if (value.is(kMapping)) {
    for (const auto& entry : value.as_entries()) items.push_back(entry.first);
  } else if (value.is_string()) {
    const auto offsets = character_offsets(value.as_bytes());
    for (size_t i = 1; i < offsets.size() && items.size() <= kMaxItems; ++i) {
      items.push_back(Value::string(value.as_text().part(offsets[i - 1], offsets[i])));
    }
  } else if (value.is_defined()) {
    fail("cannot loop over {}", value.describe());
  }
  return Value::list(std::move(items));
}

size_t length(const Value& value) {
  if (value.is_string()) return count_characters(value.as_bytes());
  if (value.is(kMapping)) return value.as_entries().size();
  if (value.is_list()) return value.as_list().size();
  if (value.is_defined()) fail("{} has no length", value.describe());
  return 0;
}

Value get_attribute(const Value& object, const Value& name) {
  if (auto method = find_bound_method(object, name)) return std::move(*method);
  return get_item(object, name);
}

Value get_item(const Value& object, const Value& key) {
  if (!object.is_defined()) fail("cannot look inside {}", object.describe());
  if (object.is(kMapping) || object.is(kNamespace)) {
    if (const Value* item = find_entry(object.as_entries(), key)) return *item;
  } else if (object.is(kLoop) && key.is_string()) {
    return loop_attribute(object, key.as_bytes());
  } else if ((object.is_list() || object.is_string()) && key.is_whole()) {
    const Integer size = length(object);
    const Integer index = key.as_integer() + (key.as_integer() < 0 ? size : 0);
    if (index >= 0 && index < size) {
      if (object.is_list()) return object.as_list()[static_cast<size_t>(index)];
      return slice(object, Value::integer(index), Value::integer(index + 1), Value::none());
    }
  }
  if (auto method = find_bound_method(object, key)) return std::move(*method);
  return Value::undefined(to_string(key).as_bytes());
}

Value slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (object.is_list()) {
    const Stride stride = resolve_slice(length(object), start, stop, step);
    List items;
    for (size_t i = 0; i < stride.count; ++i) items.push_back(object.as_list()[stride.at(i)]);
    return Value::list(std::move(items), object.type());
  }
  if (!object.is_string()) fail("cannot slice {}", object.describe());
  const auto offsets = character_offsets(object.as_bytes());
  const Stride stride = resolve_slice(offsets.size() - 1, start, stop, step);
  const size_t run = stride.step == 1 ? stride.count : 1;
  Text text;
  for (size_t i = 0; i < stride.count; i += run) {
    text.append(object.as_text(), offsets[stride.at(i)], offsets[stride.at(i) + run]);
  }
  return Value::string(std::move(text));
}

}  // namespace quoll::jinja
