#include "cli/launch.h"

#include <yaml.h>

#include <algorithm>
#include <memory>
#include <new>

#include "base/error.h"
#include "base/file.h"
#include "base/strings.h"
#include "cli/flag_names.h"

namespace quoll {
namespace {

constexpr LaunchDefault kDefaults[] = {
    {"--port", nullptr, "8000"},
    {"--queue-size", nullptr, "100"},
    {"--max-tokens", "DEFAULT_MAX_TOKENS", ""},
    {"--temperature", "DEFAULT_TEMPERATURE", "0.7"},
    {"--top-p", "DEFAULT_TOP_P", "0.95"},
    {"--top-k", "DEFAULT_TOP_K", "20"},
    {"--min-p", "DEFAULT_MIN_P", "0"},
    {"--repetition-penalty", "DEFAULT_REPETITION_PENALTY", ""},
    {"--repetition-context-size", "DEFAULT_REPETITION_CONTEXT_SIZE", "20"},
    {"--presence-penalty", "DEFAULT_PRESENCE_PENALTY", ""},
    {"--xtc-probability", "DEFAULT_XTC_PROBABILITY", ""},
    {"--xtc-threshold", "DEFAULT_XTC_THRESHOLD", ""},
    {"--seed", "DEFAULT_SEED", ""},
};

constexpr size_t kMaxFileBytes = 64 << 10;

class LaunchFile {
 public:
  explicit LaunchFile(const std::filesystem::path& path)
      : name_(path.string()), folder_(std::filesystem::absolute(path).parent_path()) {
    const std::string text = read_text_file(path, kMaxFileBytes);
    yaml_parser_t parser;
    if (yaml_parser_initialize(&parser) == 0) throw std::bad_alloc();
    const std::unique_ptr<yaml_parser_t, decltype(&yaml_parser_delete)> cleanup(&parser, yaml_parser_delete);
    yaml_parser_set_input_string(&parser, reinterpret_cast<const unsigned char*>(text.data()), text.size());
    if (yaml_parser_load(&parser, &document_) == 0)
      throw Error(Code::kInvalidInput, "{} is not valid YAML: {}, on line {}.", name_,
                  parser.problem != nullptr ? parser.problem : "it cannot be read",
                  parser.problem_mark.line + 1);
  }
  LaunchFile(const LaunchFile&) = delete;
  ~LaunchFile() { yaml_document_delete(&document_); }

  LaunchSettings settings() {
    LaunchSettings settings;
    for (const auto& [key, node] : entries(yaml_document_get_root_node(&document_), "the file")) {
      if (key == "server") {
        add(node, key, settings.server);
      } else if (key == "models" && node->type == YAML_SEQUENCE_NODE) {
        for (const yaml_node_t* model : items(node)) add(model, "a model", settings.models.emplace_back());
      } else {
        throw Error(Code::kInvalidInput, "{} has the key {}. It takes `server` and a list `models`.", name_,
                    key);
      }
    }
    if (settings.models.empty())
      throw Error(Code::kInvalidInput, "{} lists no models. Add one under `models`.", name_);
    return settings;
  }

 private:
  static bool is_null(const yaml_node_t* node) {
    if (node->type != YAML_SCALAR_NODE || node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE) return false;
    const std::string word = ascii_lowercase(reinterpret_cast<const char*>(node->data.scalar.value));
    return word.empty() || word == "~" || word == "null";
  }

  std::string text(const yaml_node_t* node) const {
    if (node->type != YAML_SCALAR_NODE)
      throw Error(Code::kInvalidInput, "{} needs a plain value on line {}.", name_,
                  node->start_mark.line + 1);
    return {reinterpret_cast<const char*>(node->data.scalar.value), node->data.scalar.length};
  }

  std::vector<const yaml_node_t*> items(const yaml_node_t* node) {
    std::vector<const yaml_node_t*> found;
    for (const int index : std::span(node->data.sequence.items.start, node->data.sequence.items.top))
      found.push_back(yaml_document_get_node(&document_, index));
    return found;
  }

  // With keys in lower case, and without those that have no value.
  std::vector<std::pair<std::string, const yaml_node_t*>> entries(const yaml_node_t* node,
                                                                  std::string_view what) {
    if (node == nullptr || node->type != YAML_MAPPING_NODE)
      throw Error(Code::kInvalidInput, "In {}, {} must be keys with values.", name_, what);
    std::vector<std::pair<std::string, const yaml_node_t*>> found;
    for (const yaml_node_pair_t& pair :
         std::span(node->data.mapping.pairs.start, node->data.mapping.pairs.top)) {
      const std::string key = ascii_lowercase(text(yaml_document_get_node(&document_, pair.key)));
      const yaml_node_t* value = yaml_document_get_node(&document_, pair.value);
      if (!is_null(value))
        found.emplace_back(key, value);
      else if (api_key_flag(key))
        throw Error(Code::kInvalidInput,
                    "{} in {} is empty. Give it a value, or remove it to serve without a key.", key, name_);
    }
    return found;
  }

  void add(const yaml_node_t* section, std::string_view what, Section& settings) {
    constexpr std::string_view kDefault = "default_";
    for (const auto& [key, node] : entries(section, what)) {
      std::string flag = key.substr(key.starts_with(kDefault) ? kDefault.size() : 0);
      std::ranges::replace(flag, '_', '-');
      if (key == "model_id") flag = "served-model-name";  // its older name
      std::string value;
      for (const yaml_node_t* item : node->type == YAML_SEQUENCE_NODE ? items(node) : std::vector{node})
        value += (value.empty() ? "" : ",") + text(item);
      settings.push_back({flag, {fmt::format("{} in {}", key, name_), value, folder_}});
    }
  }

  std::string name_;
  std::filesystem::path folder_;
  yaml_document_t document_{};
};

}  // namespace

std::span<const LaunchDefault> launch_defaults() { return kDefaults; }

LaunchSettings read_launch_file(const std::filesystem::path& path) { return LaunchFile(path).settings(); }

}  // namespace quoll
