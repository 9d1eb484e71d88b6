#include <string>
#include <vector>

#include "base/error.h"
#include "formats/metadata.h"
#include "text/tokenizer_spec.h"

namespace quoll {
namespace {

constexpr std::string_view kTypesKey = "tokenizer.ggml.token_type";

// GGUF names the pre-tokenizer, and the name implies the normaliser.
void read_splits(const Metadata& metadata, TokenizerSpec& spec) {
  const auto& model = metadata.get<std::string>("tokenizer.ggml.model");
  const auto& name = metadata.get<std::string>("tokenizer.ggml.pre");
  if (model == "gpt2" && (name == "qwen35" || name == "qwen2")) {
    spec.nfc = true;
    spec.splits = {name == "qwen35" ? Split::kQwen35 : Split::kQwen2};
  } else if (model == "gpt2" && name == "smollm") {
    spec.splits = {Split::kDigits, Split::kGpt2};
  } else {
    throw Error(Code::kUnsupported,
                "{}: the tokenizer is {} with the pre-tokenizer {}, and Quoll reads gpt2 with qwen35, qwen2 "
                "or smollm. Use a Qwen3.5, Qwen3.6 or SmolLM2 model.",
                metadata.origin(), model, name);
  }
}

TokenKind kind_of(int64_t type, const Metadata& metadata) {
  switch (type) {
    case 1:
    case 6: return TokenKind::kOrdinary;  // 6 is a single byte
    case 2:                               // the unknown token
    case 3: return TokenKind::kControl;
    case 4: return TokenKind::kUserDefined;
    case 5: return TokenKind::kUnused;
    default: metadata.reject(kTypesKey, fmt::format("holds the unknown type {}", type));
  }
}

}  // namespace

TokenizerSpec read_gguf_tokenizer(const Metadata& metadata) {
  TokenizerSpec spec{.origin = metadata.origin()};
  read_splits(metadata, spec);
  spec.tokens = metadata.get<std::vector<std::string>>("tokenizer.ggml.tokens");
  spec.merges = metadata.get<std::vector<std::string>>("tokenizer.ggml.merges");

  const auto& types = metadata.get<std::vector<int64_t>>(kTypesKey);
  if (types.size() != spec.tokens.size()) {
    metadata.reject(kTypesKey, fmt::format("has {} entries for {} tokens", types.size(), spec.tokens.size()));
  }
  for (const int64_t type : types) spec.kinds.push_back(kind_of(type, metadata));

  const auto token_id = [&](std::string_view name) -> std::optional<Token> {
    const auto* id = metadata.find<int64_t>(fmt::format("tokenizer.ggml.{}_token_id", name));
    if (id == nullptr || *id < 0 || *id >= std::ssize(spec.tokens)) return std::nullopt;
    return static_cast<Token>(*id);
  };
  spec.bos = token_id("bos");
  spec.eos = token_id("eos");
  for (const std::string_view name : {"eot", "eom"}) {
    if (const auto token = token_id(name)) spec.other_end_tokens.push_back(*token);
  }
  return spec;
}

}  // namespace quoll
