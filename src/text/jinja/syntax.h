#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace quoll::jinja {

// An expression or a statement. The comments list what `children` holds.
struct Node {
  enum class Kind {
    kLiteral,      // `value`
    kVariable,     // `name`
    kList,         // items
    kTuple,        // items
    kMapping,      // key, item, key, item, ...
    kAttribute,    // object; its name is in `value`
    kItem,         // object, key
    kSlice,        // object, start, stop, step
    kCall,         // function, arguments
    kFilter,       // subject, arguments; `name`
    kTest,         // subject, arguments; `name`
    kNamed,        // an argument's value or a parameter's default; `name`
    kNot,          // operand
    kAnd,          // left, right
    kOr,           // left, right
    kOperation,    // left, right; `op`
    kConditional,  // condition, value, other value
    kCapture,      // a body, whose output is the value

    kBody,    // statements
    kOutput,  // expression
    kIf,      // condition, body, condition, body, ...
    kFor,     // target, sequence, condition or null, body, body for an empty sequence
    kSet,     // target, expression
    kMacro,   // body, parameters (kVariable or kNamed); `name`
    kBreak,
    kContinue,
  };

  Kind kind;
  int line;
  std::vector<const Node*> children;
  std::string name;
  Value value;
  Operator op = Operator::kAdd;
};

// Owns the nodes side by side, so that freeing a deep tree needs no recursion.
struct SyntaxTree {
  std::deque<Node> nodes;
  const Node* root = nullptr;
};

// `line` follows the work, so that it is right when this throws.
void parse(std::string_view source, SyntaxTree& tree, int& line);

}  // namespace quoll::jinja
