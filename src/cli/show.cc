#include "cli/show.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "base/units.h"
#include "chat/chat_template.h"
#include "cli/flags/values.h"
#include "cli/local_models.h"
#include "cli/model_folder.h"
#include "cli/stored_settings.h"
#include "cli/terminal.h"
#include "model/encoder_config.h"
#include "model/weights.h"
#include "sampling/published_sampling.h"

namespace quoll {
namespace {

void show_row(std::string_view title, std::string value) {
  constexpr size_t kColumn = 14;
  for (size_t at = value.find('\n'); at != std::string::npos; at = value.find('\n', at + 1))
    value.insert(at + 1, kColumn, ' ');
  if (!value.empty()) print(terminal_safe(fmt::format("{:{}}{}\n", title, kColumn, value)));
}

LocalModel model_to_show(const Options& options) {
  if (options.operands.size() != 1)
    throw Error(Code::kInvalidInput,
                "Name one model: quoll show NAME, or a path. `quoll list` has the names.");
  const std::string& name = options.operands.front();
  const std::filesystem::path path = flags::resolved_path({.text = name});
  if (std::error_code ignored; std::filesystem::exists(path, ignored))
    return {name_of_model(path), {.path = path}, bytes_of_model(path)};
  return find_local_model(hub_settings(options.source), name);
}

// These rows are for any model whose files can be read, whatever its architecture.
void show_headers(const Checkpoint& checkpoint, bool is_for_retrieval) {
  const Metadata& keys = checkpoint.metadata();
  const auto* named =
      std::get_if<std::string>(keys.find_any(checkpoint.is_gguf() ? "general.architecture" : "model_type"));
  const std::string architecture = named != nullptr ? *named : "";
  show_row("Architecture", printable(architecture));
  const auto count = static_cast<double>(checkpoint.parameters());
  show_row("Parameters", count < 1e9 ? fmt::format("{:.1f} million", count / 1e6)
                                     : fmt::format("{:.1f} billion", count / 1e9));
  show_row("Weights",
           fmt::format("{}, {}", checkpoint.main_types(), checkpoint.is_gguf() ? "GGUF" : "safetensors"));
  if (is_for_retrieval)
    return show_row("Context",
                    fmt::format("{} tokens", find_encoder_config(checkpoint).value().usual_tokens));
  for (const std::string& key :
       {architecture + ".context_length", std::string("text_config.max_position_embeddings"),
        std::string("max_position_embeddings")})
    if (const auto* tokens = std::get_if<int64_t>(keys.find_any(key)))
      return show_row("Context", fmt::format("{} tokens", *tokens));
}

std::string sampling_text(const Sampling& sampling) {
  std::string text = fmt::format("temperature {:g}, top-k {}, top-p {:g}", sampling.temperature,
                                 sampling.top_k, sampling.top_p);
  if (sampling.min_p > 0) text += fmt::format(", min-p {:g}", sampling.min_p);
  if (sampling.repeat_penalty != 1) text += fmt::format(", repeat penalty {:g}", sampling.repeat_penalty);
  if (sampling.presence_penalty != 0)
    text += fmt::format(", presence penalty {:g}", sampling.presence_penalty);
  if (sampling.frequency_penalty != 0)
    text += fmt::format(", frequency penalty {:g}", sampling.frequency_penalty);
  return text;
}

void show_chat_model(const Checkpoint& checkpoint, const EngineOptions& engine, bool sees) {
  const ChatTemplate chat_template(checkpoint);
  const bool is_built_in = chat_template.source() == ChatTemplate::built_in().source();
  const auto mentions = [&](std::string_view word) {
    return chat_template.source().find(word) != std::string::npos;
  };
  const Config config = read_config(checkpoint);
  const bool thinks = mentions("<think>") && config.attention.gated;
  std::vector<std::string_view> capabilities{"chat"};
  if (mentions("tools")) capabilities.emplace_back("tools");
  if (thinks) capabilities.emplace_back("thinking");
  if (sees) capabilities.emplace_back("vision");
  if (has_mtp_head(checkpoint)) capabilities.emplace_back("MTP drafts");
  show_row("Capabilities", fmt::format("{}", fmt::join(capabilities, ", ")));
  show_row("Template", fmt::format("{}; --template prints it", is_built_in ? "Quoll's ChatML" : "its own"));

  const SamplingByMode modes = published_sampling(checkpoint, config, engine.sampling);
  const std::string general = sampling_text(modes.general), coding = sampling_text(modes.coding),
                    direct = sampling_text(modes.direct);
  show_row("Sampling", general == coding && general == direct
                           ? general
                           : fmt::format("thinking: {}\nthinking, with tools: {}\nnot thinking: {}", general,
                                         coding, direct));
  if (!engine.stop.empty()) show_row("Stop strings", nlohmann::json(engine.stop).dump());
  if (engine.max_tokens) show_row("Longest reply", fmt::format("{} tokens", *engine.max_tokens));
  show_row("System", engine.system_message);
}

}  // namespace

void run_show(const Options& options) {
  const LocalModel model = model_to_show(options);
  const StoredModel* stored = model.located.stored.get();
  const Inspection inspection = model.inspect();
  if (options.show_template) {
    if (!inspection.error.empty())
      throw Error(Code::kUnsupported, "Quoll cannot run {}. {}", model.id, inspection.error);
    if (inspection.kind != ModelKind::kChat)
      throw Error(Code::kInvalidInput, "{} is no chat model, and has no template.", model.id);
    return print(
        terminal_safe(ChatTemplate(Checkpoint(model.located.path, {}, Checkpoint::Reading::kSkim)).source()));
  }
  show_row("Name", model.id);
  show_row("Kept in", stored != nullptr ? fmt::format("{}'s store", stored->program)
                      : model.cached_as ? "the Hugging Face cache"
                                        : "");
  show_row("Path", model.located.path.string());
  show_row("Projector", model.projector().string());
  show_row("Size", format_bytes(model.bytes));
  std::optional<Checkpoint> checkpoint;
  try {
    checkpoint.emplace(model.located.path, Metadata::Table(), Checkpoint::Reading::kSkim);
    show_headers(*checkpoint, inspection.error.empty() && inspection.kind != ModelKind::kChat);
  } catch (const Error&) {
    if (inspection.error.empty()) throw;
  }
  if (!checkpoint || !inspection.error.empty()) return show_row("Cannot run", inspection.error);

  EngineOptions engine;
  const std::vector<std::string> left_out =
      stored != nullptr ? apply_stored_settings(stored->settings, engine) : std::vector<std::string>();
  if (inspection.kind == ModelKind::kChat)
    show_chat_model(*checkpoint, engine, inspection.has_tower || !model.projector().empty());
  else
    show_row("Capabilities", inspection.kind == ModelKind::kEmbedding ? "embedding" : "rerank");
  show_row("Left out", fmt::format("{}", fmt::join(left_out, "\n")));
  show_row("To serve it", "quoll " + model.flags());
}

}  // namespace quoll
