#pragma once

#include <ostream>

#include "model/weights.h"

namespace quoll::test {

enum class TinyKind {
  kMoe,       // three DeltaNet layers and one of attention, with a mixture of quantised types
  kDense,     // the same layers in float types, with widths that fill no whole panel
  kPlain,     // attention only, as SmolLM2
  kExactMoe,  // as kMoe in F32, so that other arithmetic picks the same experts; with heads that any GPU
              // takes
  kQwen4,     // kMoe with three streams, an n-gram table, and attention to 100 blocks of three tokens
};

inline std::ostream& operator<<(std::ostream& out, TinyKind kind) {
  constexpr const char* kNames[] = {"moe", "dense", "plain", "exact moe", "qwen4"};
  return out << kNames[static_cast<size_t>(kind)];
}

constexpr size_t kTinyVocabulary = 100;

// A seeded random GGUF model without a tokenizer. An MTP head, which only a hybrid can have, leaves the other
// weights as they are.
struct TinyFile {
  explicit TinyFile(TinyKind kind, size_t vocabulary = kTinyVocabulary, bool mtp = false);
  TinyFile(const TinyFile&) = delete;
  TinyFile& operator=(const TinyFile&) = delete;
  ~TinyFile() { remove(path); }

  const std::filesystem::path path;
};

// Its file is already deleted, but stays open.
Checkpoint tiny_checkpoint(TinyKind kind, size_t vocabulary = kTinyVocabulary, bool mtp = false);

inline BoundModel tiny_model(TinyKind kind, bool mtp) {
  const Checkpoint checkpoint = tiny_checkpoint(kind, kTinyVocabulary, mtp);
  return mtp ? BoundModel(checkpoint).with_mtp_head(checkpoint) : BoundModel(checkpoint);
}

}  // namespace quoll::test
