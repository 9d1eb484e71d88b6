#include "text/jinja/printing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "text/jinja/limits.h"
#include "text/unicode.h"
#include "text/utf8.h"

namespace quoll::jinja {
namespace {

using enum Value::Type;

std::string print_integer(Integer value) {
  return fmt::format("{}{}", value < 0 ? "-" : "", static_cast<uint64_t>(value < 0 ? -value : value));
}

std::string print_real(double value) {
  if (std::isnan(value)) return "nan";
  std::string text = fmt::format("{}", value);  // the same digits and exponent as Python's
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  return text;
}

// `escape` appends what stands for a character. The result has the character's author.
template <class Escape>
void append_quoted(Text& out, const Text& text, char quote, Escape escape) {
  out.append({&quote, 1});
  std::string escaped;
  for (const Span& span : text.spans()) {
    Budget::spend(span.text.size() / 8);
    escaped.clear();
    for (std::string_view rest = span.text; !rest.empty();) {
      const Utf8Character character = first_character(rest);
      rest.remove_prefix(character.size);
      switch (character.code) {
        case '\\': escaped += "\\\\"; break;
        case '\n': escaped += "\\n"; break;
        case '\r': escaped += "\\r"; break;
        case '\t': escaped += "\\t"; break;
        default:
          if (character.code == static_cast<char32_t>(quote)) escaped += '\\';
          escape(escaped, character.code);
      }
    }
    out.append(escaped, span.author);
  }
  out.append({&quote, 1});
}

void append_python_string(Text& out, const Text& text) {
  const auto holds = [&](char byte) { return text.bytes().find(byte) != std::string_view::npos; };
  append_quoted(out, text, holds('\'') && !holds('"') ? '"' : '\'', [](std::string& escaped, uint32_t code) {
    if (is_printable(code)) {
      append_utf8(escaped, code);
    } else if (code < 0x100) {
      escaped += fmt::format("\\x{:02x}", code);
    } else {
      escaped += code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
    }
  });
}

void append_json_string(Text& out, const Text& text, bool ascii) {
  append_quoted(out, text, '"', [&](std::string& escaped, uint32_t code) {
    if (code == '\b' || code == '\f') {
      escaped += code == '\b' ? "\\b" : "\\f";
    } else if (code >= ' ' && (!ascii || code <= '~')) {
      append_utf8(escaped, code);
    } else if (code < 0x10000) {
      escaped += fmt::format("\\u{:04x}", code);
    } else {
      escaped +=
          fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
    }
  });
}

// As Python's repr() gives it.
void append_repr(Text& out, const Value& value) {
  std::string_view separator;
  switch (value.type()) {
    case kUndefined: return out.append("Undefined");
    case kNone: return out.append("None");
    case kBoolean: return out.append(value.truthy() ? "True" : "False");
    case kInteger: return out.append(print_integer(value.as_integer()));
    case kReal: return out.append(print_real(value.as_real()));
    case kString: return append_python_string(out, value.as_text());
    case kList:
    case kTuple:
      out.append(value.is(kList) ? "[" : "(");
      for (const Value& item : value.as_list()) {
        out.append(std::exchange(separator, ", "));
        append_repr(out, item);
      }
      return out.append(value.is(kList) ? "]" : value.as_list().size() == 1 ? ",)" : ")");
    case kMapping:
      out.append("{");
      for (const auto& [key, item] : value.as_entries()) {
        out.append(std::exchange(separator, ", "));
        append_repr(out, key);
        out.append(": ");
        append_repr(out, item);
      }
      return out.append("}");
    default: return out.append(fmt::format("<{}>", value.describe()));
  }
}

class JsonWriter {
 public:
  JsonWriter(Text& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value) {
    switch (value.type()) {
      case kNone: return out_.append("null");
      case kBoolean: return out_.append(value.truthy() ? "true" : "false");
      case kInteger: return append_repr(out_, value);
      case kReal: return write_real(value.as_real());
      case kString: return append_json_string(out_, value.as_text(), style_.ascii);
      case kList:
      case kTuple: return write_all("[", value.as_list(), "]");
      case kMapping: return write_mapping(value.as_entries());
      default: fail("{} cannot be written as JSON", value.describe());
    }
  }

 private:
  void write(const Entries::value_type* entry) {
    const Value& key = entry->first;
    if (!key.is_string() && !key.is_number() && !key.is(kNone))
      fail("{} cannot be a JSON key", key.describe());
    const std::string_view quote = key.is_string() ? "" : "\"";
    out_.append(quote);
    write(key);
    out_.append(quote);
    out_.append(style_.key_separator);
    write(entry->second);
  }

  void write_real(double value) {
    if (std::isinf(value)) return out_.append(value < 0 ? "-Infinity" : "Infinity");
    out_.append(std::isnan(value) ? "NaN" : print_real(value));
  }

  void write_mapping(const Entries& entries) {
    std::vector<const Entries::value_type*> order;
    order.reserve(entries.size());
    for (const auto& entry : entries) order.push_back(&entry);
    if (style_.sort_keys) {
      std::stable_sort(order.begin(), order.end(), [](auto* a, auto* b) { return less(a->first, b->first); });
    }
    write_all("{", order, "}");
  }

  template <class Items>
  void write_all(std::string_view open, const Items& items, std::string_view close) {
    out_.append(open);
    ++depth_;
    for (size_t i = 0; i < items.size(); ++i) {
      if (i > 0) out_.append(style_.item_separator);
      start_line();
      write(items[i]);
    }
    --depth_;
    if (!items.empty()) start_line();
    out_.append(close);
  }

  void start_line() {
    if (!style_.indent) return;
    out_.append("\n");
    for (size_t i = 0; i < depth_; ++i) out_.append(*style_.indent);
  }

  Text& out_;
  const JsonStyle& style_;
  size_t depth_ = 0;
};

}  // namespace

void append_printed(Text& out, const Value& value) {
  if (value.is_string()) {
    out.append(value.as_text());
  } else if (value.is_defined()) {
    append_repr(out, value);
  }
}

Value to_string(const Value& value) {
  if (value.is_string()) return value;
  Text text;
  append_printed(text, value);
  return Value::string(std::move(text));
}

Text to_json(const Value& value, const JsonStyle& style) {
  Text text;
  JsonWriter(text, style).write(value);
  return text;
}

}  // namespace quoll::jinja
