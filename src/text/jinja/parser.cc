#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <initializer_list>
#include <span>

#include "text/jinja/lexer.h"
#include "text/jinja/limits.h"
#include "text/jinja/syntax.h"

namespace quoll::jinja {
namespace {

using Kind = Node::Kind;
using enum Lexeme::Kind;

struct Infix {
  std::string_view symbol;
  Operator op;
  int level;  // a higher one binds tighter; all are left-associative, even **
};

constexpr int kComparisonLevel = 0;
constexpr int kLevels = 5;
constexpr Infix kInfixes[] = {
    {"==", Operator::kEqual, 0},       {"!=", Operator::kNotEqual, 0}, {"<", Operator::kLess, 0},
    {"<=", Operator::kLessOrEqual, 0}, {">", Operator::kGreater, 0},   {">=", Operator::kGreaterOrEqual, 0},
    {"in", Operator::kIn, 0},          {"+", Operator::kAdd, 1},       {"-", Operator::kSubtract, 1},
    {"~", Operator::kConcatenate, 2},  {"*", Operator::kMultiply, 3},  {"/", Operator::kDivide, 3},
    {"//", Operator::kFloorDivide, 3}, {"%", Operator::kModulo, 3},    {"**", Operator::kPower, 4},
};

class Parser {
 public:
  Parser(std::vector<Lexeme> lexemes, SyntaxTree& tree, int& line)
      : lexemes_(std::move(lexemes)), tree_(tree), line_(line) {}

  const Node* parse_template() { return parse_body({}); }

 private:
  // Lexemes

  const Lexeme& peek(size_t ahead = 0) const { return lexemes_[std::min(at_ + ahead, lexemes_.size() - 1)]; }

  const Lexeme& take() {
    const Lexeme& lexeme = peek();
    line_ = lexeme.line;
    ++at_;
    return lexeme;
  }

  // A keyword or a symbol.
  bool sees(std::string_view text, size_t ahead = 0) const {
    return (peek(ahead).kind == kName || peek(ahead).kind == kSymbol) && peek(ahead).text == text;
  }

  bool accept(std::string_view text) {
    if (!sees(text)) return false;
    take();
    return true;
  }

  [[noreturn]] void unexpected(std::string_view wanted) {
    const Lexeme& found = take();
    if (found.kind == kString) fail("expected {}, but found a string", wanted);
    fail("expected {}, but found '{}'", wanted, found.text);
  }

  void expect(std::string_view text) {
    if (!accept(text)) unexpected(fmt::format("'{}'", text));
  }

  const std::string& expect_name() {
    if (peek().kind != kName) unexpected("a name");
    return take().text;
  }

  void expect_close() {
    if (peek().kind != kClose) unexpected("the end of the tag");
    take();
  }

  // Nodes

  Node* make(Kind kind, std::initializer_list<const Node*> children = {}) {
    return &tree_.nodes.emplace_back(Node{.kind = kind, .line = line_, .children = children});
  }

  Node* make_named(Kind kind, std::string_view name, std::initializer_list<const Node*> children = {}) {
    Node* node = make(kind, children);
    node->name = name;
    return node;
  }

  const Node* make_literal(Value value) {
    Node* node = make(Kind::kLiteral);
    node->value = std::move(value);
    return node;
  }

  const Node* make_operation(Operator op, const Node* left, const Node* right) {
    Node* node = make(Kind::kOperation, {left, right});
    node->op = op;
    return node;
  }

  // Statements

  // Stops before the keyword of a tag in `ends`, or with none, at the end of the template.
  const Node* parse_body(std::initializer_list<std::string_view> ends) {
    const Nesting nesting(depth_, kMaxSyntaxDepth);
    Node* body = make(Kind::kBody);
    while (peek().kind != kEnd) {
      const Lexeme& lexeme = take();
      if (lexeme.kind == kData) {
        body->children.push_back(make(Kind::kOutput, {make_literal(Value::string(lexeme.text))}));
        continue;
      }
      const auto is_next = [&](std::string_view end) { return sees(end); };
      if (lexeme.kind == kOpenBlock && std::ranges::any_of(ends, is_next)) return body;
      body->children.push_back(lexeme.kind == kOpenBlock ? parse_statement()
                                                         : make(Kind::kOutput, {parse_tuple()}));
      expect_close();
    }
    line_ = body->line;
    if (ends.size() != 0) fail("the block has no '{}'", *ends.begin());
    return body;
  }

  // Ends the opening tag, then reads up to and with the keyword `end`.
  const Node* parse_block(std::string_view end) {
    expect_close();
    const Node* body = parse_body({end});
    take();
    return body;
  }

  // A block that runs apart from the loop around it.
  const Node* parse_closed_block(std::string_view end) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    const bool was_at_top = std::exchange(at_top_, false);
    const Node* body = parse_block(end);
    in_loop_ = was_in_loop;
    at_top_ = was_at_top;
    return body;
  }

  const Node* parse_statement() {
    const std::string& keyword = expect_name();
    if (keyword == "if") return parse_if();
    if (keyword == "for") return parse_for();
    if (keyword == "set") return parse_set();
    if (keyword == "macro") return parse_macro();
    if (keyword == "filter") return make(Kind::kOutput, {parse_capture("endfilter", true)});
    if (keyword == "generation") return make(Kind::kOutput, {parse_capture("endgeneration", false)});
    if (keyword == "break" || keyword == "continue") {
      if (!in_loop_) fail("'{}' is outside a loop", keyword);
      return make(keyword == "break" ? Kind::kBreak : Kind::kContinue);
    }
    if (keyword.starts_with("end") || keyword == "else" || keyword == "elif") {
      fail("'{}' does not belong to the open block", keyword);
    }
    fail("Quoll does not support the tag '{}'", keyword);
  }

  const Node* parse_if() {
    Node* node = make(Kind::kIf);
    do {
      node->children.push_back(parse_or());
      expect_close();
      node->children.push_back(parse_body({"endif", "elif", "else"}));
    } while (accept("elif"));
    if (take().text == "else") {
      node->children.push_back(make_literal(Value::boolean(true)));
      node->children.push_back(parse_block("endif"));
    }
    return node;
  }

  const Node* parse_for() {
    Node* node = make(Kind::kFor);
    node->children.push_back(parse_target());
    expect("in");
    node->children.push_back(parse_or());
    node->children.push_back(accept("if") ? parse_expression() : nullptr);
    expect_close();
    const bool was_in_loop = std::exchange(in_loop_, true);
    const bool was_at_top = std::exchange(at_top_, false);
    node->children.push_back(parse_body({"endfor", "else"}));
    in_loop_ = was_in_loop;
    node->children.push_back(take().text == "else" ? parse_block("endfor") : make(Kind::kBody));
    at_top_ = was_at_top;
    return node;
  }

  const Node* parse_set() {
    Node* node = make(Kind::kSet);
    const Node* target = parse_target();
    if (target->kind == Kind::kVariable && accept(".")) target = parse_attribute(target);
    node->children = {target, accept("=") ? parse_tuple() : parse_capture("endset", accept("|"))};
    return node;
  }

  const Node* parse_capture(std::string_view end, bool filtered) {
    Node* capture = make(Kind::kCapture);
    const Node* result = filtered ? parse_filter(capture) : capture;
    while (accept("|")) result = parse_filter(result);
    capture->children = {parse_closed_block(end)};
    return result;
  }

  const Node* parse_macro() {
    if (!at_top_) fail("Quoll does not support a macro that is defined in a loop or in another macro");
    Node* node = make_named(Kind::kMacro, expect_name(), {nullptr});
    expect("(");
    parse_items(")", [&] {
      const std::string& name = expect_name();
      node->children.push_back(accept("=") ? make_named(Kind::kNamed, name, {parse_expression()})
                                           : make_named(Kind::kVariable, name));
    });
    node->children[0] = parse_closed_block("endmacro");
    return node;
  }

  // A name, or names to unpack into.
  const Node* parse_target() {
    const Nesting nesting(depth_, kMaxSyntaxDepth);
    Node* names = make(Kind::kTuple);
    do {
      if (accept("(")) {
        names->children.push_back(parse_target());
        expect(")");
      } else {
        names->children.push_back(make_named(Kind::kVariable, expect_name()));
      }
    } while (accept(","));
    return names->children.size() == 1 ? names->children[0] : names;
  }

  // Expressions, from the loosest binding to the tightest

  // Items with commas between them, and perhaps one after, up to and with `close`.
  template <class ParseItem>
  void parse_items(std::string_view close, ParseItem parse_item) {
    while (!accept(close)) {
      parse_item();
      if (!accept(",")) return expect(close);
    }
  }

  // One expression, or with commas a tuple.
  const Node* parse_tuple() {
    const Node* first = parse_expression();
    if (!sees(",")) return first;
    Node* tuple = make(Kind::kTuple, {first});
    while (accept(",") && !sees(")") && peek().kind != kClose) tuple->children.push_back(parse_expression());
    return tuple;
  }

  const Node* parse_expression() {
    const Nesting nesting(depth_, kMaxSyntaxDepth);
    const Node* node = parse_or();
    while (accept("if")) {
      const Node* condition = parse_or();
      node =
          make(Kind::kConditional, {condition, node, accept("else") ? parse_expression() : make_literal({})});
    }
    return node;
  }

  const Node* parse_or() {
    const Node* node = parse_and();
    while (accept("or")) node = make(Kind::kOr, {node, parse_and()});
    return node;
  }

  const Node* parse_and() {
    const Node* node = parse_not();
    while (accept("and")) node = make(Kind::kAnd, {node, parse_not()});
    return node;
  }

  const Node* parse_not() {
    if (!accept("not")) return parse_comparison();
    const Nesting nesting(depth_, kMaxSyntaxDepth);
    return make(Kind::kNot, {parse_not()});
  }

  std::optional<Operator> accept_infix(int level) {
    if (level == kComparisonLevel && sees("not") && sees("in", 1)) {
      at_ += 2;
      return Operator::kNotIn;
    }
    for (const Infix& infix : kInfixes) {
      if (infix.level == level && accept(infix.symbol)) return infix.op;
    }
    return std::nullopt;
  }

  // a < b < c means a < b and b < c.
  const Node* parse_comparison() {
    const Node* left = parse_arithmetic(kComparisonLevel + 1);
    const Node* all = nullptr;
    while (const auto op = accept_infix(kComparisonLevel)) {
      const Node* right = parse_arithmetic(kComparisonLevel + 1);
      const Node* one = make_operation(*op, std::exchange(left, right), right);
      all = all == nullptr ? one : make(Kind::kAnd, {all, one});
    }
    return all == nullptr ? left : all;
  }

  const Node* parse_arithmetic(int level) {
    if (level == kLevels) return parse_filters(parse_signed());
    const Node* node = parse_arithmetic(level + 1);
    while (const auto op = accept_infix(level)) node = make_operation(*op, node, parse_arithmetic(level + 1));
    return node;
  }

  const Node* parse_signed() {
    if (!sees("-") && !sees("+")) return parse_postfix(parse_primary());
    const Nesting nesting(depth_, kMaxSyntaxDepth);
    const Node* zero = make_literal(Value::integer(0));
    const Operator op = take().text == "-" ? Operator::kSubtract : Operator::kAdd;
    return make_operation(op, zero, parse_signed());
  }

  const Node* parse_filters(const Node* node) {
    while (sees("|") || sees("is")) node = take().text == "|" ? parse_filter(node) : parse_test(node);
    return node;
  }

  const Node* parse_filter(const Node* subject) {
    Node* node = make_named(Kind::kFilter, expect_name(), {subject});
    if (accept("(")) parse_arguments(node);
    return node;
  }

  const Node* parse_test(const Node* subject) {
    const bool negated = accept("not");
    Node* node = make_named(Kind::kTest, expect_name(), {subject});
    const bool sees_keyword = sees("and") || sees("or") || sees("if") || sees("else");
    if (accept("(")) {
      parse_arguments(node);
    } else if (sees("[") || sees("{") || (peek().kind != kSymbol && peek().kind != kClose && !sees_keyword)) {
      node->children.push_back(parse_postfix(parse_primary()));
    }
    return negated ? make(Kind::kNot, {node}) : node;
  }

  void parse_arguments(Node* call) {
    parse_items(")", [&] {
      if (peek().kind != kName || !sees("=", 1)) return call->children.push_back(parse_expression());
      const std::string& name = take().text;
      take();
      call->children.push_back(make_named(Kind::kNamed, name, {parse_expression()}));
    });
  }

  const Node* parse_postfix(const Node* node) {
    while (true) {
      if (accept(".")) {
        node = peek().kind == kNumber ? make(Kind::kItem, {node, parse_number()}) : parse_attribute(node);
      } else if (accept("[")) {
        node = parse_subscript(node);
        expect("]");
      } else if (accept("(")) {
        Node* call = make(Kind::kCall, {node});
        parse_arguments(call);
        node = call;
      } else {
        return node;
      }
    }
  }

  const Node* parse_attribute(const Node* object) {
    Node* node = make(Kind::kAttribute, {object});
    node->value = Value::string(expect_name());
    return node;
  }

  const Node* parse_subscript(const Node* object) {
    const auto parse_bound = [&] {
      return sees(":") || sees("]") ? make_literal(Value::none()) : parse_expression();
    };
    const Node* start = sees(":") ? parse_bound() : parse_expression();
    if (!accept(":")) return make(Kind::kItem, {object, start});
    const Node* stop = parse_bound();
    return make(Kind::kSlice,
                {object, start, stop, accept(":") ? parse_bound() : make_literal(Value::none())});
  }

  const Node* parse_primary() {
    if (peek().kind == kNumber) return parse_number();
    if (peek().kind == kString) {
      Text text;
      while (peek().kind == kString) text.append(take().text);
      return make_literal(Value::string(std::move(text)));
    }
    if (accept("true") || accept("True")) return make_literal(Value::boolean(true));
    if (accept("false") || accept("False")) return make_literal(Value::boolean(false));
    if (accept("none") || accept("None")) return make_literal(Value::none());
    if (peek().kind == kName) return make_named(Kind::kVariable, take().text);
    if (accept("(")) {
      const Node* node = sees(")") ? make(Kind::kTuple) : parse_tuple();
      expect(")");
      return node;
    }
    if (accept("[")) {
      Node* list = make(Kind::kList);
      parse_items("]", [&] { list->children.push_back(parse_expression()); });
      return list;
    }
    if (!accept("{")) unexpected("an expression");
    Node* mapping = make(Kind::kMapping);
    parse_items("}", [&] {
      mapping->children.push_back(parse_expression());
      expect(":");
      mapping->children.push_back(parse_expression());
    });
    return mapping;
  }

  const Node* parse_number() {
    const std::string& digits = take().text;
    if (digits.find_first_of(".eE") != std::string::npos) {
      return make_literal(Value::real(std::strtod(digits.c_str(), nullptr)));
    }
    uint64_t number = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc{}) {
      fail("an integer needs more than 64 bits");
    }
    return make_literal(Value::integer(number));
  }

  const std::vector<Lexeme> lexemes_;
  SyntaxTree& tree_;
  int& line_;
  size_t at_ = 0;
  size_t depth_ = 0;
  bool in_loop_ = false;
  bool at_top_ = true;  // in the template's own scope
};

}  // namespace

void parse(std::string_view source, SyntaxTree& tree, int& line) {
  tree.root = Parser(lex(source, line), tree, line).parse_template();
}

}  // namespace quoll::jinja
