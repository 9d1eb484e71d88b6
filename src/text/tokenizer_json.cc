// Reads the files in which Hugging Face keeps a tokenizer.

#include <algorithm>
#include <charconv>

#include "text/json_files.h"
#include "text/json_reading.h"
#include "text/unicode.h"

namespace quoll {
namespace json_reading {
namespace {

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

// Puts tokenizer.json's vocabulary and merges straight into a spec, and the little else into a tree.
// A tree of their half a million entries would take longer to build than all the rest of loading.
class TokenizerParser final : public nlohmann::json_sax<TokenizerJson> {
 public:
  TokenizerParser(const fs::path& path, TokenizerJson& root, TokenizerSpec& spec, std::vector<double>& scores)
      : path_(path), root_(root), spec_(spec), scores_(scores) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add_number(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add_number(value); }
  bool binary(binary_t& /*value*/) override { return add(nullptr); }

  bool number_unsigned(uint64_t value) override {
    if (place_ != Place::kVocabulary) return add_number(value);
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
    } else if (place_ == Place::kScoredPiece && spec_.tokens.size() == scores_.size()) {
      set_token(path_, std::ssize(scores_), value, TokenKind::kOrdinary, spec_);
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
    if (place_ == Place::kMerges) {
      spec_.merges.emplace_back();
      place_ = Place::kPair;
    } else if (place_ == Place::kScoredPieces) {
      place_ = Place::kScoredPiece;
    } else if (key_ == "vocab") {
      enter("vocab", Place::kScoredPieces, TokenizerJson::array());
    } else {
      enter("merges", Place::kMerges, TokenizerJson::array());
    }
    return true;
  }

  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool parse_error(size_t /*offset*/, const std::string& /*token*/,
                   const TokenizerJson::exception& error) override {
    reject_damaged(path_, fault_of(error));
  }

 private:
  enum class Place { kTree, kVocabulary, kMerges, kPair, kScoredPieces, kScoredPiece };

  TokenizerJson& next_slot() {
    if (place_ != Place::kTree) reject_damaged(path_, "a token's id, a score or a merge has the wrong type");
    if (open_.empty()) return root_;
    return open_.back()->is_array() ? open_.back()->emplace_back() : (*open_.back())[key_];
  }

  bool add(TokenizerJson value) {
    next_slot() = std::move(value);
    return true;
  }

  template <class Number>
  bool add_number(Number value) {
    if (place_ != Place::kScoredPiece || spec_.tokens.size() != scores_.size() + 1) return add(value);
    scores_.push_back(static_cast<double>(value));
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
    if (place_ == Place::kPair) {
      place_ = Place::kMerges;
    } else if (place_ == Place::kScoredPiece) {
      place_ = Place::kScoredPieces;
    } else {
      open_.pop_back();
      place_ = Place::kTree;
    }
    return true;
  }

  const fs::path& path_;
  TokenizerJson& root_;
  TokenizerSpec& spec_;
  std::vector<double>& scores_;
  std::vector<TokenizerJson*> open_;  // the containers around the parser's position
  std::string key_;
  Place place_ = Place::kTree;
  bool in_model_ = false;
};

void check_bpe(const fs::path& path, const TokenizerJson& model) {
  for (const char* option : {"dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix",
                             "byte_fallback", "ignore_merges"}) {
    if (is_set(member(model, option))) reject_unsupported(path, fmt::format("the BPE option {}", option));
  }
  if (!model.at("vocab").is_object() || !model.at("merges").is_array()) {
    reject_damaged(path, "vocab must be an object, and merges an array");
  }
}

WordPieceSpec read_word_piece(const fs::path& path, const TokenizerJson& model, const TokenizerSpec& spec) {
  if (const std::string prefix = model.value("continuing_subword_prefix", "##"); prefix != "##")
    reject_unsupported(path, fmt::format("the continuing_subword_prefix \"{}\"", prefix));
  if (!model.at("vocab").is_object()) reject_damaged(path, "vocab must be an object");
  const std::optional<Token> unknown = spec.find(text_of(model.at("unk_token")));
  if (!unknown) reject_damaged(path, "unk_token is not in the vocabulary");
  return {.unknown = *unknown,
          .longest_word = model.value("max_input_chars_per_word", WordPieceSpec{}.longest_word)};
}

UnigramSpec read_unigram(const fs::path& path, const TokenizerJson& model, std::vector<double> scores,
                         size_t tokens) {
  if (is_set(member(model, "byte_fallback"))) reject_unsupported(path, "the Unigram option byte_fallback");
  if (!model.at("vocab").is_array() || scores.size() != tokens)
    reject_damaged(path, "Unigram's vocab must be an array of pieces, each with its score");
  if (member(model, "unk_id").is_null()) reject_unsupported(path, "Unigram without an unk_id");
  const Token unknown = token_id(path, model.at("unk_id"));
  if (unknown >= std::ssize(scores)) reject_damaged(path, "unk_id is past the vocabulary");
  return {.unknown = unknown, .scores = std::move(scores)};
}

void read_model(const fs::path& path, const TokenizerJson& model, std::vector<double> scores,
                TokenizerSpec& spec) {
  // Older files do not name the type.
  const char* shown = model.at("vocab").is_array() ? "Unigram"
                      : model.contains("merges")   ? "BPE"
                                                   : "WordPiece";
  const std::string type = member(model, "type").is_null() ? shown : text_of(model.at("type"));
  if (type == "BPE") {
    check_bpe(path, model);
  } else if (type == "WordPiece") {
    spec.word_piece = read_word_piece(path, model, spec);
  } else if (type == "Unigram") {
    spec.unigram = read_unigram(path, model, std::move(scores), spec.tokens.size());
  } else {
    reject_unsupported(path, "the model type " + type);
  }
}

void read_added_token(const fs::path& path, int64_t id, const TokenizerJson& token, TokenizerSpec& spec) {
  const std::string& text = text_of(token.at("content"));
  if (is_set(member(token, "single_word"))) reject_unsupported(path, "single_word on the token " + text);
  // <|fim_prefix|> and its like are not marked special, but GGUF files hold them as control tokens.
  const bool control = is_set(member(token, "special")) || (text.starts_with("<|") && text.ends_with("|>"));
  set_token(path, id, text, control ? TokenKind::kControl : TokenKind::kUserDefined, spec);
  const AddedTokenOptions options{
      .takes_space_before = is_set(member(token, "lstrip")),
      .takes_space_after = is_set(member(token, "rstrip")),
      .is_word = !spec.is_bpe() && !control && is_set(member(token, "normalized"))};
  if (options.takes_space_before || options.takes_space_after || options.is_word)
    spec.added_options[static_cast<Token>(id)] = options;
}

// `name` is a token's text, an object that holds it, or null.
std::optional<Token> find_named_token(const TokenizerJson& name, const TokenizerSpec& spec) {
  if (name.is_null()) return std::nullopt;
  return spec.find(text_of(name.is_object() ? name.at("content") : name));
}

bool names_bert(const TokenizerJson& tokenizer_class) {
  return tokenizer_class == "BertTokenizer" || tokenizer_class == "BertTokenizerFast";
}

// BERT's class in transformers puts these settings in place of tokenizer.json's.
void read_bert_settings(const TokenizerJson& config, WordPieceSpec& spec) {
  if (const TokenizerJson& type = member(config, "tokenizer_class"); !type.is_null() && !names_bert(type))
    return;
  const auto read = [&](const char* key, bool& setting) {
    if (const TokenizerJson& value = member(config, key); !value.is_null()) setting = value.get<bool>();
  };
  read("tokenize_chinese_chars", spec.split_ideographs);
  read("do_lower_case", spec.lower_case);
  if (config.contains("do_lower_case")) spec.strip_accents = spec.lower_case;
  read("strip_accents", spec.strip_accents);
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
  if (spec.word_piece) read_bert_settings(config, *spec.word_piece);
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

// BERT's first format, in which a token's line is its id, and all else is in tokenizer_config.json.
TokenizerSpec read_vocab_txt(const fs::path& path, const TokenizerJson& config) {
  TokenizerSpec spec{.origin = path.string()};
  const std::string text = read_text_file(path);
  if (find_invalid_utf8(text)) reject_damaged(path, "it is not valid UTF-8");
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find('\n', at), text.size());
    const std::string line(without_trailing_space(std::string_view(text).substr(at, end - at)));
    set_token(path, std::ssize(spec.tokens), line, TokenKind::kOrdinary, spec);
    at = end + 1;
  }
  const auto special = [&](const char* key, const char* usual) {
    const TokenizerJson& name = member(config, key);
    const std::optional<Token> token = name.is_null() ? spec.find(usual) : find_named_token(name, spec);
    if (token) spec.kinds[static_cast<size_t>(*token)] = TokenKind::kControl;
    return token;
  };
  special("pad_token", "[PAD]");
  special("mask_token", "[MASK]");
  const auto first = special("cls_token", "[CLS]"), separator = special("sep_token", "[SEP]");
  const auto unknown = special("unk_token", "[UNK]");
  if (!first || !separator || !unknown) reject_damaged(path, "it lacks [CLS], [SEP] or [UNK]");
  if (member(config, "do_basic_tokenize") == false)
    reject_unsupported(path, "do_basic_tokenize set to false");
  if (const TokenizerJson& type = member(config, "tokenizer_class"); !type.is_null() && !names_bert(type))
    reject_unsupported(path, fmt::format("{} without a tokenizer.json", text_of(type)));
  spec.word_piece = {.unknown = *unknown};
  spec.frame = {.before = {*first}, .between = {*separator}, .after = {*separator}, .has_segments = true};
  return spec;
}

TokenizerSpec read_tokenizer_json(const fs::path& path) {
  TokenizerSpec spec{.origin = path.string()};
  read_json_text(path, [&](const std::string& text) {
    TokenizerJson root;
    std::vector<double> scores;
    TokenizerParser parser(path, root, spec, scores);
    TokenizerJson::sax_parse(text, &parser);
    read_model(path, root.at("model"), std::move(scores), spec);
    read_stages(path, root, spec);
    for (const TokenizerJson& token : member(root, "added_tokens")) {
      read_added_token(path, token_id(path, token.at("id")), token, spec);
    }
  });
  return spec;
}

// WordPiece's files mark the tokens that go on with a word, and a spec those that start one.
void mark_word_starts(TokenizerSpec& spec) {
  for (size_t id = 0; id < spec.tokens.size(); ++id) {
    std::string& token = spec.tokens[id];
    if (spec.kinds[id] != TokenKind::kOrdinary) continue;
    token = token.starts_with("##") ? token.substr(2) : ' ' + token;
  }
}

TokenizerSpec read_tokenizer_files(fs::path path) {
  const fs::path folder = path.parent_path(), compatible = folder / kCompatibleFolder / path.filename();
  if (std::error_code ignored; !fs::exists(path, ignored) && fs::exists(compatible, ignored))
    path = compatible;
  const fs::path config = path.parent_path() / "tokenizer_config.json",
                 lines = path.parent_path() / "vocab.txt";
  TokenizerSpec spec;
  if (std::error_code ignored; fs::exists(path, ignored)) {
    spec = read_tokenizer_json(path);
  } else if (!fs::exists(lines, ignored)) {
    throw Error(Code::kNotFound, "{} is missing. Copy it from the model's repository.", path.string());
  } else if (!fs::exists(config, ignored)) {
    spec = read_vocab_txt(lines, nullptr);
  } else {
    read_json_if_present(config, [&](const TokenizerJson& root) { spec = read_vocab_txt(lines, root); });
  }

  read_json_if_present(config, [&](const TokenizerJson& root) { read_tokenizer_config(config, root, spec); });
  for (const char* name : {"generation_config.json", "config.json"}) {
    read_json_if_present(folder / name, [&](const TokenizerJson& root) { read_end_tokens(root, spec); });
  }
  for (const std::vector<Token>* tokens : {&spec.frame.before, &spec.frame.between, &spec.frame.after}) {
    if (std::ranges::any_of(*tokens, [&](Token token) { return token >= std::ssize(spec.tokens); }))
      reject_damaged(path, "the post-processor has an id past the vocabulary");
  }
  if (spec.word_piece) mark_word_starts(spec);
  if (spec.unigram) spec.unmark_words();
  return spec;
}

}  // namespace
}  // namespace json_reading

TokenizerSpec read_json_tokenizer(const std::filesystem::path& path) {
  return json_reading::read_tokenizer_files(path);
}

}  // namespace quoll
