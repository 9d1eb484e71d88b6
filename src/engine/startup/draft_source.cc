#include "engine/startup/draft_source.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/tokenizer.h"

namespace quoll {
namespace {

// Containers differ in which of the last ids they name, so an id that one of the two lacks does not count.
void require_same_tokens(const Checkpoint& model, size_t rows, const Checkpoint& draft, size_t draft_rows) {
  if (rows != draft_rows)
    throw Error(Code::kUnsupported,
                "It has {} tokens and the model {}. Use a smaller model of the same family.", draft_rows,
                rows);
  const Tokenizer ours(model), theirs(draft);
  for (Token token = 0; static_cast<size_t>(token) < rows; ++token)
    if (ours.kind(token) != TokenKind::kUnused && theirs.kind(token) != TokenKind::kUnused &&
        ours.piece(token) != theirs.piece(token))
      throw Error(Code::kUnsupported,
                  "Its token {} is not the model's. Use a smaller model of the same family.", token);
}

DraftSource open_apart(const Checkpoint& model, const BoundModel& bound, const SpeculationOptions& options) {
  const Checkpoint apart(options.draft_path);
  if (is_only_mtp_head(apart)) return {DraftSource::Kind::kHeadApart, apart, bound.with_mtp_head(apart)};
  BoundModel draft(apart, options.draft_model.rope);
  require_same_tokens(model, bound.config.vocabulary, apart, draft.config.vocabulary);
  return {DraftSource::Kind::kModel, apart, std::move(draft)};
}

}  // namespace

const Checkpoint* DraftSource::mtp_head(const Checkpoint& model) const {
  return kind == DraftSource::Kind::kOwnHead     ? &model
         : kind == DraftSource::Kind::kHeadApart ? &*apart
                                                 : nullptr;
}

std::string DraftSource::describe(const SpeculationOptions& options) const {
  const std::string lookup = options.lookups.most > 0 ? "n-gram lookup" : "";
  if (kind == DraftSource::Kind::kNone) return lookup;
  return fmt::format("the {}{}{}{}", kind == DraftSource::Kind::kModel ? "draft model" : "MTP head",
                     apart ? " in " + apart->path().string() : "", lookup.empty() ? "" : " and ", lookup);
}

DraftSource find_draft_source(const Checkpoint& model, const BoundModel& bound,
                              const SpeculationOptions& options) {
  if (options.drafts.most == 0) return {};
  if (!options.draft_path.empty()) {
    try {
      return open_apart(model, bound, options);
    } catch (const Error& error) {
      spdlog::warn("Going on without the drafter {}. {}", options.draft_path.string(), error.what());
    }
  }
  if (options.mtp == false) return {};
  if (!has_mtp_head(model)) {
    if (options.mtp)
      spdlog::warn(
          "Going on without MTP: {} has no MTP head. Use a release that has one, or name the head with -md.",
          model.path().string());
    return {};
  }
  try {
    return {DraftSource::Kind::kOwnHead, std::nullopt, bound.with_mtp_head(model)};
  } catch (const Error& error) {
    spdlog::warn("Going on without the model's MTP head. {}", error.what());
    return {};
  }
}

}  // namespace quoll
