// For tests/e2e/test_mtp_head.py, since no route returns the MTP head's logits.
//
// Usage: print_mtp_logits MODEL HEAD LENGTH... < TOKENS. At each length it looks three tokens ahead, along
// the given ones, and prints a line of logits for each.
#include <algorithm>
#include <iostream>
#include <iterator>
#include <string>

#include "backend/cpu/cpu_backend.h"
#include "model/model.h"

namespace quoll {
namespace {

constexpr size_t kDepth = 3;

// By way of unverified tokens, of which the last is taken back.
void extend(Model& model, Sequence& sequence, std::span<const Token> tokens, size_t length) {
  const size_t at = sequence.length();
  const std::vector<Row> rows = text_rows(tokens.subspan(at, length + 1 - at), at);
  const size_t accepted = std::min(length % 3, length - at);
  const Segment batch[] = {{&sequence, rows, accepted + 1}};
  model.forward(batch);
  model.commit(sequence, accepted);
}

void print_guesses(Model& model, Sequence& sequence, std::span<const Token> tokens) {
  std::vector<Row> rows = text_rows(tokens.subspan(sequence.length(), kDepth), sequence.length());
  std::vector<float> hidden;
  for (size_t ahead = 0; ahead < kDepth; ++ahead) {
    rows[ahead].wants_logits = rows[ahead].wants_hidden = true;
    const MtpRow batch[] = {{&sequence, rows[ahead], ahead, hidden}};
    const Outputs& outputs = model.mtp_forward(batch);
    hidden.assign(outputs.hidden[0].begin(), outputs.hidden[0].end());
    for (const float logit : outputs.logits[0]) std::cout << logit << ' ';
    std::cout << '\n';
  }
}

}  // namespace
}  // namespace quoll

int main(int argc, char** argv) try {
  using namespace quoll;
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::vector<Token> tokens(std::istream_iterator<Token>(std::cin), {});
  const Checkpoint checkpoint(words.at(0)), head(words.at(1));
  Model model(BoundModel(checkpoint).with_mtp_head(head), make_cpu_backend({.threads = 1}),
              {.kv_type = KvType::kF32});  // or rounding would change some of Qwen4's choices of blocks
  Sequence sequence;
  for (size_t i = 2; i < words.size(); ++i) {
    extend(model, sequence, tokens, std::stoul(words[i]));
    print_guesses(model, sequence, tokens);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
