#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/token.h"
#include "engine/cache/checkpoints.h"
#include "model/logits.h"

namespace quoll {

class Job;

// A job that is decoding, and the tokens that have been drafted to follow its own.
struct Draft {
  Job* job = nullptr;
  std::span<const Token> tokens;
};

// A network that drafts a reply one token at a time. Nothing that it does can change the reply.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // As PromptCache::refresh(), and on the same thread.
  virtual void refresh() {}

  // A job's time in progress lies between these two.
  virtual void start(const Job& /*job*/, const CheckpointPositions& /*checkpoints*/) {}
  virtual void stop(const Job& /*job*/) {}

  // Tokens of the job that the drafter has to compute before it can draft, and a way to compute some.
  virtual size_t backlog(const Job& /*job*/) { return 0; }
  virtual void catch_up(const Job& /*job*/, size_t /*most*/) {}

  // Logits for the token after each draft, valid until any model runs again. A draft is empty, or one
  // token longer than in the last call.
  virtual std::span<const Logits> draft_logits(std::span<const Draft> drafts) = 0;
};

}  // namespace quoll
