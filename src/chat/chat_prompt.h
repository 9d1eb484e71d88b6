#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/token.h"
#include "media/prepared_image.h"

namespace quoll {

struct PlacedImage {
  size_t first = 0;  // of its tokens in the prompt
  std::shared_ptr<const PreparedImage> image;
};

// A conversation as the model reads it.
struct ChatPrompt {
  std::string text;
  std::vector<Token> tokens;
  bool in_reasoning = false;  // it ends inside an open thinking block
  bool bare_tags = false;     // as in ReplyFormat
  std::vector<PlacedImage> images;
  std::vector<std::string> warnings;  // on what it leaves out
};

}  // namespace quoll
