#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace quoll {

// The typed keys of a GGUF file. Booleans and integers of every width are held as int64_t.
class Metadata {
 public:
  using Value = std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                             std::vector<std::string>>;

  using Table = std::map<std::string, Value, std::less<>>;

  // `origin` is the file that errors name.
  explicit Metadata(std::string origin = {}) : origin_(std::move(origin)) {}

  const std::string& origin() const { return origin_; }
  void set(std::string key, Value value) { values_.insert_or_assign(std::move(key), std::move(value)); }

  const Table& all() const { return values_; }

  // What --override-kv gives in place of the file's values.
  void override_with(const Table& overrides);
  std::string overrides_text() const;                 // differs for different ones; empty for none
  std::vector<std::string> unread_overrides() const;  // the keys that nothing has asked this or a copy for

  // Null if the key is absent.
  const Value* find_any(std::string_view key) const;

  // Null if the key is absent; throws if it holds another type.
  template <class T>
  const T* find(std::string_view key) const {
    const Value* value = find_any(key);
    if (value != nullptr && !std::holds_alternative<T>(*value)) reject(key, "has the wrong type");
    return std::get_if<T>(value);
  }

  // Throws if the key is absent or holds another type.
  template <class T>
  const T& get(std::string_view key) const {
    const T* value = find<T>(key);
    if (value == nullptr) reject(key, "is missing");
    return *value;
  }

  // An integer or a real number.
  std::optional<double> number(std::string_view key) const;

  // Throws an error that names the file and the key; `fault` completes "the key K ...".
  [[noreturn]] void reject(std::string_view key, std::string_view fault) const;

 private:
  std::string origin_;
  Table values_;
  std::map<std::string, std::shared_ptr<std::atomic<bool>>, std::less<>>
      overridden_;  // whether each was read
};

}  // namespace quoll
