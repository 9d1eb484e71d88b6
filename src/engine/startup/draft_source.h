#pragma once

#include <optional>
#include <string>

#include "engine/speculation/options.h"
#include "formats/checkpoint.h"
#include "model/weights.h"

namespace quoll {

// The files of the network that drafts for a model, if there is one.
struct DraftSource {
  enum class Kind { kNone, kOwnHead, kHeadApart, kModel };

  Kind kind = Kind::kNone;
  std::optional<Checkpoint> apart;  // for the last two
  std::optional<BoundModel> bound;  // the draft model, or the model with its MTP head

  // The files that hold the MTP head, or null.
  const Checkpoint* mtp_head(const Checkpoint& model) const;

  // For the log: "the MTP head and n-gram lookup". Empty if nothing drafts.
  std::string describe(const SpeculationOptions& options) const;
};

// Reads only headers. A drafter never changes a reply, so one that is missing or unfit gets a warning.
DraftSource find_draft_source(const Checkpoint& model, const BoundModel& bound,
                              const SpeculationOptions& options);

}  // namespace quoll
