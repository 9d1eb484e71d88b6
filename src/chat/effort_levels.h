#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "chat/chat_template.h"
#include "text/json.h"

namespace quoll {

// The values of reasoning_effort that a template takes. Some raise an error for all but a few.
class EffortLevels {
 public:
  explicit EffortLevels(const ChatTemplate& chat_template);

  // Replaces any reasoning_effort among a template's variables by the nearest level; of two, the higher. A
  // word that is no level of any API is left to the template. Qwen4's "off" turns thinking off, as "none"
  // does.
  void settle(Json& variables) const;

 private:
  bool says_off_ = false;      // without thinking, it takes that word and not "none"
  std::vector<size_t> taken_;  // ranks, from the highest down
};

}  // namespace quoll
