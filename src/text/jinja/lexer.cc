#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "text/jinja/limits.h"
#include "text/jinja/text.h"
#include "text/utf8.h"

namespace quoll::jinja {
namespace {

using enum Lexeme::Kind;

constexpr size_t kNowhere = std::string_view::npos;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_start(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

// Every line ends in \n, but for the last.
std::string normalise_newlines(std::string_view source) {
  std::string normal;
  for (size_t at = 0; at < source.size(); ++at) {
    if (source.substr(at, 2) != "\r\n") normal += source[at] == '\r' ? '\n' : source[at];
  }
  if (normal.ends_with('\n')) normal.pop_back();
  return normal;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Lexeme> run() {
    while (!rest_.empty()) {
      size_t tag = rest_.find('{');
      while (tag != kNowhere && !opens_tag(tag)) tag = rest_.find('{', tag + 1);
      read_data(std::min(tag, rest_.size()));
      if (accept_opening("{#")) {
        skip_comment();
      } else if (const size_t size = keyword_tag_size(0, "raw")) {
        read_raw(size);
      } else if (accept_opening("{%")) {
        read_tag(kOpenBlock, "%}");
      } else if (accept_opening("{{")) {
        read_tag(kOpenOutput, "}}");
      }
    }
    emit(kEnd, "");
    return std::move(lexemes_);
  }

 private:
  char peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }
  void emit(Lexeme::Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line_});
  }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::count(taken.begin(), taken.end(), '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    take(text.size());
    return true;
  }

  size_t after_spaces(size_t at) const { return rest_.size() - strip_left(rest_.substr(at)).size(); }
  size_t after_sign(size_t at) const { return peek(at) == '-' || peek(at) == '+' ? at + 1 : at; }
  bool opens_tag(size_t at) const {
    return peek(at + 1) == '{' || peek(at + 1) == '%' || peek(at + 1) == '#';
  }

  bool accept_opening(std::string_view opening) {
    if (!accept(opening)) return false;
    take(after_sign(0));
    return true;
  }

  // Takes the white space that the closing mark removes, too.
  bool accept_closing(std::string_view closing) {
    const size_t sign_size = after_sign(0);
    if (!rest_.substr(sign_size).starts_with(closing)) return false;
    const bool strips = peek() == '-';
    take(sign_size + closing.size());
    if (strips) take(after_spaces(0));
    if (sign_size == 0 && closing != "}}") accept("\n");
    return true;
  }

  // The text before a tag, less the white space that the tag's opening mark removes.
  void read_data(size_t size) {
    std::string_view data = rest_.substr(0, size);
    if (peek(size + 2) == '-') {
      data = strip_right(data);
    } else if (size < rest_.size() && peek(size + 1) != '{' && peek(size + 2) != '+') {
      const size_t last_line = data.rfind('\n') + 1;  // 0 if there is one line
      const size_t offset = source_.size() - rest_.size();
      const bool starts_line = last_line > 0 || offset == 0 || source_[offset - 1] == '\n';
      if (starts_line && strip_left(data.substr(last_line)).empty()) data = data.substr(0, last_line);
    }
    if (!data.empty()) emit(kData, data);
    take(size);
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == kNowhere) fail("the comment is not closed");
    take(end > 0 && after_sign(end - 1) == end ? end - 1 : end);
    accept_closing("#}");
  }

  // If a tag of this one keyword starts at `at`, its size without the closing mark. Otherwise 0.
  size_t keyword_tag_size(size_t at, std::string_view keyword) const {
    if (!rest_.substr(at).starts_with("{%")) return 0;
    const size_t word = after_spaces(after_sign(at + 2));
    if (!rest_.substr(word).starts_with(keyword)) return 0;
    const size_t end = after_spaces(word + keyword.size());
    return rest_.substr(after_sign(end)).starts_with("%}") ? end - at : 0;
  }

  void read_raw(size_t opening_size) {
    take(opening_size);
    if (!accept("%}")) accept_closing("%}");  // trim_blocks does not apply here
    size_t end = rest_.find("{%");
    while (end != kNowhere && keyword_tag_size(end, "endraw") == 0) end = rest_.find("{%", end + 1);
    if (end == kNowhere) fail("'raw' has no 'endraw'");
    read_data(end);
    take(keyword_tag_size(0, "endraw"));
    accept_closing("%}");
  }

  void read_tag(Lexeme::Kind kind, std::string_view closing) {
    emit(kind, "");
    const int first_line = line_;
    int open_braces = 0;
    while (true) {
      take(after_spaces(0));
      const int line = line_;
      if (open_braces <= 0 && accept_closing(closing))
        return lexemes_.push_back({kClose, std::string(closing), line});
      if (rest_.empty()) {
        line_ = first_line;
        fail("the tag has no closing {}", closing);
      }
      if (peek() == '{' || peek() == '}') open_braces += peek() == '{' ? 1 : -1;
      read_lexeme();
    }
  }

  void read_lexeme() {
    if (peek() == '\'' || peek() == '"') return read_string();
    if (is_digit(peek())) return read_number();
    if (is_name_start(peek())) {
      size_t size = 1;
      while (is_name_start(peek(size)) || is_digit(peek(size))) ++size;
      return emit(kName, take(size));
    }
    for (const std::string_view symbol : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (accept(symbol)) return emit(kSymbol, symbol);
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(peek()) == kNowhere) {
      fail("unexpected character '{}'", rest_.substr(0, first_character(rest_).size));
    }
    emit(kSymbol, take(1));
  }

  void read_number() {
    const auto after_digits = [&](size_t at) {
      while (is_digit(peek(at)) || (peek(at) == '_' && is_digit(peek(at + 1)))) ++at;
      return at;
    };
    size_t size = after_digits(0);
    const bool is_index = lexemes_.back().kind == kSymbol && lexemes_.back().text == ".";  // as in a.0.1
    if (!is_index && peek(size) == '.' && is_digit(peek(size + 1))) size = after_digits(size + 1);
    if ((peek(size) == 'e' || peek(size) == 'E') && is_digit(peek(after_sign(size + 1)))) {
      size = after_digits(after_sign(size + 1));
    }
    emit(kNumber, take(size));
    std::erase(lexemes_.back().text, '_');
  }

  void read_string() {
    const int first_line = line_;
    const std::string_view quote = take(1);
    std::string text;
    while (!accept(quote)) {
      if (rest_.empty()) {
        line_ = first_line;
        fail("the string is not closed");
      }
      if (accept("\\")) {
        read_escape(text);
      } else {
        text += take(1);
      }
    }
    lexemes_.push_back({kString, std::move(text), first_line});
  }

  // As in Python, a backslash before any other character stays.
  void read_escape(std::string& text) {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (const size_t known = kLetters.find(peek()); known != kNowhere) {
      text += kMeanings[known];
      take(1);
    } else if (peek() >= '0' && peek() <= '7') {
      append_utf8(text, read_code(1, 3, 8));
    } else if (accept("x")) {
      append_utf8(text, read_code(2, 2, 16));
    } else if (accept("u")) {
      append_utf8(text, read_code(4, 4, 16));
    } else if (accept("U")) {
      append_utf8(text, read_code(8, 8, 16));
    } else if (!accept("\n")) {
      text += '\\';
    }
  }

  char32_t read_code(size_t min_digits, size_t max_digits, int base) {
    const std::string_view digits = rest_.substr(0, max_digits);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    const auto size = static_cast<size_t>(end - digits.data());
    if (size < min_digits || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      fail("an escape in the string names no character");
    }
    take(size);
    return code;
  }

  std::string_view source_;
  std::string_view rest_;
  int& line_;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source, int& line) {
  line = 1;
  if (source.size() > kMaxSourceBytes) fail("the template is larger than {} MiB", kMaxSourceBytes >> 20);
  if (const auto offset = find_invalid_utf8(source)) {
    line += static_cast<int>(std::ranges::count(source.substr(0, *offset), '\n'));
    fail("byte {} is not valid UTF-8", *offset);
  }
  const std::string normal = normalise_newlines(source);
  return Lexer(normal, line).run();
}

}  // namespace quoll::jinja
