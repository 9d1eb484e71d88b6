// Reads the JSON files in which Hugging Face keeps a tokenizer and its chat template.

#include "text/json_files.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "text/tokenizer_spec.h"
#include "text/utf8.h"

namespace quoll {
namespace {

namespace fs = std::filesystem;
using TokenizerJson = nlohmann::json;  // not ordered_json, whose objects take quadratic time to fill

// A part of a file that may be missing, and is then null.
const TokenizerJson& member(const TokenizerJson& object, const char* key) {
  static const TokenizerJson null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

const std::string& text_of(const TokenizerJson& value) { return value.get_ref<const std::string&>(); }

[[noreturn]] void reject_damaged(const fs::path& path, std::string_view fault) {
  throw Error(Code::kBadFile, "{} is damaged: {}. Download the model again.", path.string(),
              replace_invalid_utf8(fault.substr(0, 300)));
}

[[noreturn]] void reject_unsupported(const fs::path& path, std::string_view feature) {
  throw Error(Code::kUnsupported,
              "{}: Quoll does not support {}. Use the tokenizer of a Qwen3.5, Qwen3.6 or SmolLM2 model.",
              path.string(), feature);
}

// The library's message without its error code.
std::string_view fault_of(const TokenizerJson::exception& error) {
  const std::string_view what = error.what();
  return what.substr(what.find(' ') + 1);
}

// Gives `read` the file's text. Wrong syntax or a part of the wrong type is an error that names the file.
template <class Reader>
void read_json_text(const fs::path& path, Reader read) {
  try {
    read(read_text_file(path));
  } catch (const TokenizerJson::exception& error) {
    reject_damaged(path, fault_of(error));
  }
}

template <class Reader>
void read_json_if_present(const fs::path& path, Reader read) {
  if (std::error_code ignored; !fs::exists(path, ignored)) return;
  read_json_text(path, [&](const std::string& text) { read(parse_json_file(path, text)); });
}

bool is_set(const TokenizerJson& option) {
  if (option.is_string()) return !text_of(option).empty();
  return !option.is_null() && option != false && option != 0;
}

// The steps of a normaliser or pre-tokenizer: none, one, or a sequence under `key`.
std::vector<const TokenizerJson*> steps_of(const TokenizerJson& stage, const char* key) {
  if (stage.is_null()) return {};
  if (stage.at("type") != "Sequence") return {&stage};
  std::vector<const TokenizerJson*> steps;
  for (const TokenizerJson& step : stage.at(key)) steps.push_back(&step);
  return steps;
}

bool read_normaliser(const fs::path& path, const TokenizerJson& root) {
  const auto steps = steps_of(member(root, "normalizer"), "normalizers");
  for (const TokenizerJson* step : steps) {
    const std::string& type = text_of(step->at("type"));
    if (type != "NFC") reject_unsupported(path, "the normaliser " + type);
  }
  return !steps.empty();
}

std::vector<Split> read_splits(const fs::path& path, const TokenizerJson& root) {
  constexpr size_t kMaxSteps = 8;
  const auto steps = steps_of(member(root, "pre_tokenizer"), "pretokenizers");
  if (steps.empty() || steps.size() > kMaxSteps || steps.back()->at("type") != "ByteLevel") {
    reject_unsupported(path, "a tokenizer that is not byte-level");
  }
  std::vector<Split> splits;
  for (const TokenizerJson* step : steps) {
    const std::string& type = text_of(step->at("type"));
    if (type == "ByteLevel" && step == steps.back() && !is_set(member(*step, "add_prefix_space"))) {
      if (member(*step, "use_regex") != false) splits.push_back(Split::kGpt2);
    } else if (type == "Digits" && is_set(member(*step, "individual_digits"))) {
      splits.push_back(Split::kDigits);
    } else if (type == "Split" && step->at("behavior") == "Isolated" && !is_set(member(*step, "invert")) &&
               step->at("pattern").contains("Regex")) {
      const std::string& expression = text_of(step->at("pattern").at("Regex"));
      const auto split = find_split(expression);
      if (!split) reject_unsupported(path, "the split expression " + expression);
      splits.push_back(*split);
    } else {
      reject_unsupported(path, fmt::format("the pre-tokenizer {} with this file's settings", type));
    }
  }
  return splits;
}

void set_token(const fs::path& path, int64_t id, const std::string& text, TokenKind kind,
               TokenizerSpec& spec) {
  const auto index = static_cast<size_t>(id);
  if (index >= kMaxVocabulary) reject_damaged(path, fmt::format("a token has the id {}", id));
  if (index >= spec.tokens.size()) {
    spec.tokens.resize(index + 1);
    spec.kinds.resize(index + 1, TokenKind::kUnused);
  }
  spec.tokens[index] = text;
  spec.kinds[index] = kind;
}

int64_t id_of(const fs::path& path, const TokenizerJson& id) {
  if (!id.is_number_integer()) reject_damaged(path, "a token's id is not a whole number");
  return id.get<int64_t>();
}

// Puts tokenizer.json's vocabulary and merges straight into a spec, and the little else into a tree.
// A tree of their half a million entries would take longer to build than all the rest of loading.
class TokenizerParser final : public nlohmann::json_sax<TokenizerJson> {
 public:
  TokenizerParser(const fs::path& path, TokenizerJson& root, TokenizerSpec& spec)
      : path_(path), root_(root), spec_(spec) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool binary(binary_t& /*value*/) override { return add(nullptr); }

  bool number_unsigned(uint64_t value) override {
    if (place_ != Place::kVocabulary) return add(value);
    set_token(path_, static_cast<int64_t>(value), key_, TokenKind::kOrdinary, spec_);
    return true;
  }

  bool string(std::string& value) override {
    if (place_ == Place::kMerges) {
      spec_.merges.push_back(value);
    } else if (place_ == Place::kPair) {
      std::string& merge = spec_.merges.back();
      if (!merge.empty()) merge += ' ';
      merge += value;
    } else {
      add(value);
    }
    return true;
  }

  bool key(std::string& value) override {
    key_ = value;
    if (place_ == Place::kTree && open_.size() == 1) in_model_ = value == "model";
    return true;
  }

  bool start_object(size_t /*size*/) override {
    return enter("vocab", Place::kVocabulary, TokenizerJson::object());
  }

  bool start_array(size_t /*size*/) override {
    if (place_ != Place::kMerges) return enter("merges", Place::kMerges, TokenizerJson::array());
    spec_.merges.emplace_back();
    place_ = Place::kPair;
    return true;
  }

  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool parse_error(size_t /*offset*/, const std::string& /*token*/,
                   const TokenizerJson::exception& error) override {
    reject_damaged(path_, fault_of(error));
  }

 private:
  enum class Place { kTree, kVocabulary, kMerges, kPair };

  TokenizerJson& next_slot() {
    if (place_ != Place::kTree) reject_damaged(path_, "a token's id or a merge has the wrong type");
    if (open_.empty()) return root_;
    return open_.back()->is_array() ? open_.back()->emplace_back() : (*open_.back())[key_];
  }

  bool add(TokenizerJson value) {
    next_slot() = std::move(value);
    return true;
  }

  bool enter(std::string_view bulk_key, Place bulk_place, TokenizerJson empty) {
    TokenizerJson& slot = next_slot();
    slot = std::move(empty);
    if (in_model_ && open_.size() == 2 && key_ == bulk_key) place_ = bulk_place;
    open_.push_back(&slot);
    return true;
  }

  bool leave() {
    if (place_ != Place::kPair) open_.pop_back();
    place_ = place_ == Place::kPair ? Place::kMerges : Place::kTree;
    return true;
  }

  const fs::path& path_;
  TokenizerJson& root_;
  TokenizerSpec& spec_;
  std::vector<TokenizerJson*> open_;  // the containers around the parser's position
  std::string key_;
  Place place_ = Place::kTree;
  bool in_model_ = false;
};

void check_model(const fs::path& path, const TokenizerJson& model) {
  if (const TokenizerJson& type = member(model, "type"); !type.is_null() && type != "BPE") {
    reject_unsupported(path, "the model type " + text_of(type));
  }
  for (const char* option : {"dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix",
                             "byte_fallback", "ignore_merges"}) {
    if (is_set(member(model, option))) reject_unsupported(path, fmt::format("the BPE option {}", option));
  }
  if (!model.at("vocab").is_object() || !model.at("merges").is_array()) {
    reject_damaged(path, "vocab must be an object, and merges an array");
  }
}

void read_added_token(const fs::path& path, int64_t id, const TokenizerJson& token, TokenizerSpec& spec) {
  const std::string& text = text_of(token.at("content"));
  for (const char* option : {"single_word", "lstrip", "rstrip"}) {
    if (is_set(member(token, option)))
      reject_unsupported(path, fmt::format("{} on the token {}", option, text));
  }
  // <|fim_prefix|> and its like are not marked special, but GGUF files hold them as control tokens.
  const bool control = is_set(member(token, "special")) || (text.starts_with("<|") && text.ends_with("|>"));
  set_token(path, id, text, control ? TokenKind::kControl : TokenKind::kUserDefined, spec);
}

// `name` is a token's text, an object that holds it, or null.
std::optional<Token> find_named_token(const TokenizerJson& name, const TokenizerSpec& spec) {
  if (name.is_null()) return std::nullopt;
  const auto found = std::ranges::find(spec.tokens, text_of(name.is_object() ? name.at("content") : name));
  if (found == spec.tokens.end()) return std::nullopt;
  return static_cast<Token>(found - spec.tokens.begin());
}

void read_tokenizer_config(const fs::path& path, const TokenizerJson& config, TokenizerSpec& spec) {
  // Qwen's tokenizer.json leaves its last added tokens to this file.
  for (const auto& entry : member(config, "added_tokens_decoder").items()) {
    const std::string& key = entry.key();
    size_t id = 0;
    if (std::from_chars(key.data(), key.data() + key.size(), id).ec != std::errc{}) {
      reject_damaged(path, "a key of added_tokens_decoder is not an id");
    }
    if (id >= spec.kinds.size() || spec.kinds[id] == TokenKind::kUnused) {
      read_added_token(path, static_cast<int64_t>(id), entry.value(), spec);
    }
  }
  spec.bos = find_named_token(member(config, "bos_token"), spec);
  spec.eos = find_named_token(member(config, "eos_token"), spec);
}

void read_end_tokens(const TokenizerJson& config, TokenizerSpec& spec) {
  for (const TokenizerJson* level : {&config, &member(config, "text_config")}) {
    for (const TokenizerJson& id : member(*level, "eos_token_id")) {  // a lone number iterates as itself
      if (id.is_number_unsigned() && id.get<size_t>() < spec.tokens.size()) {
        spec.other_end_tokens.push_back(id.get<Token>());
      }
    }
  }
}

}  // namespace

TokenizerSpec read_json_tokenizer(const fs::path& path) {
  if (std::error_code ignored; !fs::exists(path, ignored)) {
    throw Error(Code::kNotFound, "{} is missing. Copy it from the model's repository.", path.string());
  }
  TokenizerSpec spec{.origin = path.string()};
  read_json_text(path, [&](const std::string& text) {
    TokenizerJson root;
    TokenizerParser parser(path, root, spec);
    TokenizerJson::sax_parse(text, &parser);
    check_model(path, root.at("model"));
    spec.nfc = read_normaliser(path, root);
    spec.splits = read_splits(path, root);
    for (const TokenizerJson& token : member(root, "added_tokens")) {
      read_added_token(path, id_of(path, token.at("id")), token, spec);
    }
  });

  const fs::path config = path.parent_path() / "tokenizer_config.json";
  read_json_if_present(config, [&](const TokenizerJson& root) { read_tokenizer_config(config, root, spec); });
  for (const char* name : {"generation_config.json", "config.json"}) {
    read_json_if_present(path.parent_path() / name,
                         [&](const TokenizerJson& root) { read_end_tokens(root, spec); });
  }
  return spec;
}

std::optional<std::string> read_json_chat_template(const fs::path& path) {
  std::optional<std::string> source;
  read_json_if_present(path, [&](const TokenizerJson& root) {
    const TokenizerJson& entry = member(root, "chat_template");
    if (entry.is_array()) {
      for (const TokenizerJson& named : entry) {
        if (!source || named.at("name") == "default") source = text_of(named.at("template"));
      }
    } else if (!entry.is_null()) {
      source = text_of(entry);
    }
  });
  return source;
}

}  // namespace quoll
