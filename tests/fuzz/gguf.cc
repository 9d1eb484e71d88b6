// The input is a GGUF file.
#include "model/config.h"
#include "support.h"
#include "text/tokenizer.h"

namespace quoll::fuzz {

void run(std::string_view input) {
  // Under this name it can also pass for the first part of a split model.
  const auto path = scratch() / "model-00001-of-00002.gguf";
  write_file(path, input);
  const Checkpoint checkpoint(path);
  attempt([&] { read_config(checkpoint); });
  attempt([&] {
    const Tokenizer tokenizer(checkpoint);
    tokenizer.decode(tokenizer.encode("<|im_start|>the thing é 12\n", AddedTokens::kParse));
  });
  const Tensor& embedding = checkpoint.tensor("token_embd.weight");
  decode(checkpoint, "token_embd.weight", embedding.shape.empty() ? 1 : embedding.shape.back());
}

}  // namespace quoll::fuzz
