#include "engine/startup/draft_source.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "model/weights.h"
#include "text/tokenizer.h"

namespace quoll {
namespace {

// Containers differ in which of the last ids they name, so an id that one of the two lacks does not count.
void require_same_tokens(const Checkpoint& model, const Checkpoint& draft) {
  const size_t rows = read_config(model).vocabulary, draft_rows = read_config(draft).vocabulary;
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

DraftSource open_apart(const Checkpoint& model, const std::filesystem::path& path, const CpuOptions& cpu) {
  Checkpoint apart(path);
  if (is_only_mtp_head(apart)) {
    measure_model(model, *make_cpu_backend(cpu), {}, &apart);
    return {DraftSource::Kind::kHeadApart, std::move(apart)};
  }
  require_same_tokens(model, apart);
  measure_model(apart, *make_cpu_backend(cpu), {});
  return {DraftSource::Kind::kModel, std::move(apart)};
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

DraftSource find_draft_source(const Checkpoint& model, const SpeculationOptions& options,
                              const CpuOptions& cpu) {
  if (options.drafts.most == 0) return {};
  const bool has_own = has_mtp_head(model);
  // A fault of the model itself is not the drafter's.
  if (has_own || !options.draft_path.empty()) measure_model(model, *make_cpu_backend(cpu), {});

  if (!options.draft_path.empty()) {
    try {
      return open_apart(model, options.draft_path, cpu);
    } catch (const Error& error) {
      spdlog::warn("Going on without the drafter {}. {}", options.draft_path.string(), error.what());
    }
  }
  if (options.mtp == false) return {};
  if (!has_own) {
    if (options.mtp)
      spdlog::warn(
          "Going on without MTP: {} has no MTP head. Use a release that has one, or name the head with -md.",
          model.path().string());
    return {};
  }
  try {
    measure_model(model, *make_cpu_backend(cpu), {}, &model);
    return {DraftSource::Kind::kOwnHead};
  } catch (const Error& error) {
    spdlog::warn("Going on without the model's MTP head. {}", error.what());
    return {};
  }
}

}  // namespace quoll
