#pragma once

#include <optional>
#include <string>

#include "backend/cpu/cpu_backend.h"
#include "engine/speculation/options.h"
#include "formats/checkpoint.h"
#include "model/model.h"

namespace quoll {

// The files of the network that drafts for a model, if there is one.
struct DraftSource {
  enum class Kind { kNone, kOwnHead, kHeadApart, kModel };

  Kind kind = Kind::kNone;
  std::optional<Checkpoint> apart;  // for the last two

  // For Model's constructor.
  const Checkpoint* mtp_head(const Checkpoint& model) const;

  // For the log: "the MTP head and n-gram lookup". Empty if nothing drafts.
  std::string describe(const SpeculationOptions& options) const;
};

// Reads only headers. A drafter never changes a reply, so one that is missing or unfit gets a warning.
DraftSource find_draft_source(const Checkpoint& model, const SpeculationOptions& options,
                              const CpuOptions& cpu);

}  // namespace quoll
