// Saved prompts are valid for one kArithmeticVersion, so no bit of a result or a state may change within it.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <map>

#include "kernels/kernels.h"
#include "model/model.h"
#include "support/tiny_model.h"

namespace quoll {
namespace {

using test::TinyKind;

// Never edit a version's digests: raise kArithmeticVersion, and record the new ones under it.
constexpr uint32_t kRecordedVersion = 5;
const std::map<std::string_view, uint64_t> kDigests = {
    {"avx512-vnni", 0x40ba89413488af77}, {"avx-vnni", 0x40ba89413488af77}, {"avx512", 0x3b563b543849f9f4},
    {"avx2", 0x3b563b543849f9f4},        {"portable", 0xf7e4187df8208e4a},
};
constexpr uint64_t kQwen4Digest = 0x8321a0dd3bd95755;  // of the portable kernels

// FNV-1a.
struct Digest {
  uint64_t value = 0xCBF29CE484222325;

  template <class T>
  void add(std::span<const T> values) {
    for (const std::byte byte : std::as_bytes(values))
      value = (value ^ static_cast<uint8_t>(byte)) * 0x100000001B3;
  }

  void add(const Outputs& outputs) {
    for (const Logits& row : outputs.logits) add<float>(row);
  }

  void add(const Buffer& buffer) {
    std::vector<uint8_t> bytes(buffer.size());
    buffer.read(0, bytes);
    add<uint8_t>(bytes);
  }
};

struct Case {
  TinyKind kind;
  KvTypes kv_type;
  size_t prompt;
};

// Prefill, one decode step and the MTP head; then the sequence's bytes, as the disk cache would save them.
void add_results(Digest& digest, const Case& one, std::string_view kernels) {
  Model model(test::tiny_model(one.kind, one.kind != TinyKind::kPlain),
              make_cpu_backend({.threads = 1, .kernels = std::string(kernels)}),
              {.kv_type = one.kv_type, .max_rows = one.prompt});
  std::vector<Token> tokens(one.prompt + 2);
  for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<Token>(i * i % 97);
  std::vector<Row> rows = text_rows(tokens, 0);
  for (Row& row : std::span(rows).last(6)) row.wants_logits = true;

  Sequence sequence;
  digest.add(model.forward(std::array{Segment{&sequence, std::span(rows).first(one.prompt)}}));
  digest.add(model.forward(std::array{Segment{&sequence, std::span(rows).subspan(one.prompt, 1)}}));
  if (model.has_mtp()) digest.add(model.mtp_forward(std::array{MtpRow{&sequence, rows.back()}}));
  for (const auto& page : sequence.pages()) digest.add(*page);
  if (sequence.recurrent()) digest.add(*sequence.recurrent());
}

TEST(Arithmetic, ResultsAndStatesChangeOnlyWithTheVersion) {
  ASSERT_EQ(kArithmeticVersion, kRecordedVersion) << "Set kRecordedVersion, and record its digests.";
  const Case cases[] = {{TinyKind::kMoe, KvType::kF16, 20},
                        {TinyKind::kDense, {KvType::kBF16, KvType::kF32}, 20},
                        {TinyKind::kPlain, {KvType::kQ8, KvType::kQ4}, kPageTokens + 4}};
  for (const Kernels* kernels : supported_kernels()) {
#ifndef __x86_64__
    if (!kDigests.contains(kernels->name)) continue;  // only the portable kernels have a digest here
#endif
    Digest digest;
    for (const Case& one : cases) add_results(digest, one, kernels->name);
    EXPECT_EQ(digest.value, kDigests.at(kernels->name))
        << fmt::format("The {} kernels now give {:#018x}. Undo the change, or raise kArithmeticVersion.",
                       kernels->name, digest.value);
  }
}

TEST(Arithmetic, Qwen4sResultsAndStatesChangeOnlyWithTheVersion) {
  Digest digest;
  add_results(digest, {TinyKind::kQwen4, {KvType::kQ8, KvType::kQ4}, 320}, "portable");  // past its budget
  add_results(digest, {TinyKind::kQwen4, KvType::kF16, 20}, "portable");
  EXPECT_EQ(digest.value, kQwen4Digest)
      << fmt::format("It is now {:#018x}. Undo the change, or raise kArithmeticVersion.", digest.value);
}

}  // namespace
}  // namespace quoll
