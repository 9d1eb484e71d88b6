#include "text/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "formats/checkpoint.h"
#include "text/merges.h"
#include "text/tokenizer_spec.h"
#include "text/unicode.h"
#include "text/utf8.h"
#include "text/vocabulary.h"

namespace quoll {
namespace {

constexpr size_t kMaxTextBytes = size_t{256} << 20;

// A Qwen3.5 file names one of these two at most, and the model ends replies with either.
// The last three end a completion inside a file.
constexpr std::string_view kFamilyEndTokens[] = {"<|im_end|>", "<|endoftext|>", "<|fim_pad|>",
                                                 "<|repo_name|>", "<|file_sep|>"};

// The bytes from `begin` up to `end`.
struct Range {
  size_t begin;
  size_t end;
};

void check_text(std::string_view text) {
  if (text.size() > kMaxTextBytes) {
    throw Error(Code::kInvalidInput, "The text has {} bytes and the tokenizer takes {} at most. Shorten it.",
                text.size(), kMaxTextBytes);
  }
  if (const auto offset = find_invalid_utf8(text)) {
    throw Error(Code::kInvalidInput, "The text is not valid UTF-8 at byte {}. Convert it to UTF-8.", *offset);
  }
}

// Goes as deep as there are splits, whatever the text.
void append_words(std::string_view text, std::span<const Split> splits, WordMerger& merger,
                  std::vector<Token>& tokens) {
  if (splits.empty()) return merger.append_tokens(text, tokens);
  while (!text.empty()) {
    const size_t size = first_word_size(splits.front(), text);
    append_words(text.substr(0, size), splits.subspan(1), merger, tokens);
    text.remove_prefix(size);
  }
}

}  // namespace

struct Tokenizer::Tables {
  explicit Tables(const TokenizerSpec& spec)
      : vocabulary(spec),
        merges(spec, vocabulary),
        nfc(spec.nfc),
        splits(spec.splits),
        bos(spec.bos),
        eos(spec.eos) {
    const auto add_end = [&](std::optional<Token> token) {
      if (token && std::ranges::count(end_tokens, *token) == 0) end_tokens.push_back(*token);
    };
    add_end(eos);
    for (const Token token : spec.other_end_tokens) add_end(token);
    for (const std::string_view text : kFamilyEndTokens) add_end(vocabulary.find_added(text));
    if (!eos && !end_tokens.empty()) eos = end_tokens.front();
  }

  // An added token counts only if it lies wholly in one of the `parsed` ranges.
  std::vector<Token> encode(std::string_view text, std::span<const Range> parsed) const {
    check_text(text);
    std::vector<Token> tokens;
    WordMerger merger(merges);
    size_t done = 0;
    const auto append_ordinary_until = [&](size_t end) {
      const std::string_view plain = text.substr(done, end - done);
      append_words(nfc ? std::string_view(to_nfc(plain)) : plain, splits, merger, tokens);
    };
    for (const Range& range : parsed) {
      for (size_t at = range.begin; at < range.end; ++at) {
        if (!vocabulary.starts_added(text[at])) continue;
        const auto match = vocabulary.match_added(text.substr(at, range.end - at));
        if (!match) continue;
        append_ordinary_until(at);
        tokens.push_back(match->token);
        done = at + match->size;
        at = done - 1;
      }
    }
    append_ordinary_until(text.size());
    return tokens;
  }

  Vocabulary vocabulary;
  MergeTable merges;
  bool nfc;
  std::vector<Split> splits;
  std::optional<Token> bos;
  std::optional<Token> eos;
  std::vector<Token> end_tokens;
};

Tokenizer::Tokenizer(const TokenizerSpec& spec) : tables_(std::make_shared<Tables>(spec)) {}

Tokenizer::Tokenizer(const Checkpoint& checkpoint)
    : Tokenizer(checkpoint.is_gguf() ? from_gguf(checkpoint.metadata())
                                     : from_json(checkpoint.path() / "tokenizer.json")) {}

Tokenizer Tokenizer::from_gguf(const Metadata& metadata) { return Tokenizer(read_gguf_tokenizer(metadata)); }

Tokenizer Tokenizer::from_json(const std::filesystem::path& path) {
  return Tokenizer(read_json_tokenizer(path));
}

std::vector<Token> Tokenizer::encode(std::string_view text, AddedTokens added) const {
  const Range parsed{0, added == AddedTokens::kParse ? text.size() : 0};
  return tables_->encode(text, {&parsed, 1});
}

std::vector<Token> Tokenizer::encode(const Prompt& prompt) const {
  std::vector<Range> parsed;
  size_t at = 0;
  for (const Span& span : prompt) {
    if (span.author == Author::kTemplate) {
      if (parsed.empty() || parsed.back().end != at) parsed.push_back({at, at});
      parsed.back().end += span.text.size();
    }
    at += span.text.size();
  }
  return tables_->encode(joined_text(prompt), parsed);
}

size_t Tokenizer::size() const { return tables_->vocabulary.size(); }

TokenKind Tokenizer::kind(Token token) const { return tables_->vocabulary.kind(token); }

std::string_view Tokenizer::piece(Token token) const { return tables_->vocabulary.piece(token); }

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  std::string bytes;
  for (const Token token : tokens) bytes += piece(token);
  return bytes;
}

std::optional<Token> Tokenizer::find(std::string_view text) const {
  const auto added = tables_->vocabulary.find_added(text);
  return added ? added : tables_->vocabulary.find_ordinary(text);
}

std::span<const Token> Tokenizer::end_tokens() const { return tables_->end_tokens; }

bool Tokenizer::is_end(Token token) const { return std::ranges::count(tables_->end_tokens, token) != 0; }

std::optional<Token> Tokenizer::bos() const { return tables_->bos; }

std::optional<Token> Tokenizer::eos() const { return tables_->eos; }

}  // namespace quoll
