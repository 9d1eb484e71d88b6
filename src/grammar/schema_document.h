// Reading a JSON schema, apart from turning it into a grammar.
#pragma once

#include <cstddef>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace quoll {

using Schema = nlohmann::ordered_json;

// The types that a value may have, as bits.
struct JsonTypes {
  enum : unsigned {
    kNull = 1,
    kBoolean = 2,
    kInteger = 4,
    kFraction = 8,
    kString = 16,
    kArray = 32,
    kObject = 64
  };
  static constexpr unsigned kAll = 127;

  static unsigned of(const Schema& value);
  static std::optional<unsigned> named(std::string_view name);  // as "type" spells it
};

// Schemas that one value must fit all at once. $ref and allOf add to the parts, and so does each branch of an
// anyOf in its turn, which is how keywords beside them are enforced too.
struct Conjunction {
  std::vector<const Schema*> parts;    // objects
  std::vector<const Schema*> settled;  // lists of branches of which one is among the parts already
  bool impossible = false;

  // The keyword's value in each part that has it.
  std::vector<const Schema*> values(const char* keyword) const;

  // An anyOf or oneOf from which no branch has been chosen, or null.
  const Schema* open_choice() const;

  bool operator<(const Conjunction& other) const;
};

// What all the schemas of one request share.
class SchemaReport {
 public:
  // Throws once the schemas have taken too much work.
  void spend(size_t work);

  // `place` is called for a keyword's first occurrence only.
  template <class Place>
  void add(const std::string& keyword, const Schema* value, Place place) {
    Entry& entry = entries_[keyword];
    if (entry.values.empty() && entries_.size() <= kMaxKeywords) entry.place = place();
    entry.values.insert(value);
  }

  std::vector<std::string> warnings() const;

 private:
  static constexpr size_t kMaxKeywords = 32;

  struct Entry {
    std::string place;
    std::set<const Schema*> values;
  };

  std::map<std::string, Entry> entries_;
  size_t work_ = 0;
};

class SchemaDocument {
 public:
  // `function` is empty for the schema of an answer. That is refused where it makes no sense, while a
  // function's is only reported, since the user seldom wrote it and cannot change it.
  SchemaDocument(const Schema& root, std::string function, SchemaReport& report);

  const Schema& root() const { return root_; }
  void spend(size_t work) { report_.spend(work); }

  // `conjunction` with these schemas and all that they bring in. Reports their unknown keywords.
  Conjunction join(const std::vector<const Schema*>& schemas, Conjunction conjunction = {});

  // What "type" allows. Without it, the types that the other keywords speak of, unless `declared_only`.
  unsigned types(const Conjunction& conjunction, bool declared_only = false);

  // Whether a value written for one branch is sure to fit no other, as oneOf demands.
  bool are_exclusive(const Schema& branches);

  // `value` is the keyword's, inside the document.
  void unenforced(const std::string& keyword, const Schema& value);
  void unenforced_for_fixed_values(const Conjunction& conjunction);

 private:
  const Schema* resolve(const Schema& reference);
  unsigned named_types(const Schema& type);
  void check_keywords(const Schema& schema);
  void malformed(const std::string& keyword, const Schema& value, std::string_view expected);
  std::string place_of(const Schema& value) const;

  const Schema& root_;
  std::string function_;
  SchemaReport& report_;
  std::map<const Schema*, const Schema*> resolved_;
};

}  // namespace quoll
