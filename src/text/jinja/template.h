#pragma once

#include <string_view>

#include "text/jinja/syntax.h"
#include "text/jinja/value.h"
#include "text/prompt.h"

namespace quoll::jinja {

// A parsed template. It renders as jinja2 does in the sandbox that transformers sets up.
// Every failure is an Error of kInvalidInput that gives the line.
class Template {
 public:
  // `origin` is what a syntax error calls the template.
  Template(std::string_view source, std::string_view origin);
  Template(const Template&) = delete;
  Template& operator=(const Template&) = delete;

  // The keys of `variables` are strings. Of two equal keys the last counts.
  Prompt render(const Entries& variables) const;

 private:
  SyntaxTree tree_;
};

}  // namespace quoll::jinja
