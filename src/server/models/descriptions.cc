#include "server/models/descriptions.h"

#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "chat/chat_template.h"
#include "formats/checkpoint.h"
#include "model/config.h"
#include "model/encoder_config.h"
#include "text/json.h"
#include "text/tokenizer.h"

namespace quoll {
namespace {

bool shows_tools(const ChatTemplate& chat_template) {
  const Json question = Json::parse(R"([{"role": "user", "content": "Go on."}])");
  const Json tools =
      Json::parse(R"([{"type": "function", "function": {"name": "probe", "description": "A tool.",
      "parameters": {"type": "object", "properties": {}, "required": []}}}])");
  try {
    return joined_text(chat_template.render(question, tools, true, Json())).find("probe") !=
           std::string::npos;
  } catch (const Error&) {
    return false;
  }
}

ModelDescription read_description(const ModelEntry& entry) {
  const Checkpoint checkpoint(entry.path, entry.settings.metadata);
  ModelDescription description{.format = checkpoint.is_gguf() ? "gguf" : "safetensors",
                               .weight_types = checkpoint.main_types(),
                               .parameters = checkpoint.parameters()};
  if (const std::optional<EncoderConfig> encoder = find_encoder_config(checkpoint)) {
    description.architecture = encoder->architecture;
    description.layers = encoder->layers;
    description.hidden = encoder->shape.hidden;
    description.trained_context = encoder->usual_tokens;
    return description;
  }
  const Config config = read_config(checkpoint);
  description.architecture = config.architecture;
  description.layers = config.recurrent.size();
  description.hidden = config.hidden;
  description.trained_context = config.trained_context;
  const Tokenizer tokenizer(checkpoint);
  const std::string& given = entry.settings.chat_template;
  const ChatTemplate chat_template = given.empty()
                                         ? ChatTemplate(checkpoint)
                                         : ChatTemplate(given, "the chat template given on the command line");
  description.chat_template = chat_template.source();
  description.takes_tools = shows_tools(chat_template.with_tokens_of(tokenizer));
  description.thinks = chat_template.source().find("<think>") != std::string::npos;
  description.fills_in = tokenizer.find("<|fim_middle|>").has_value();
  return description;
}

}  // namespace

ModelDescription Descriptions::of(const ModelEntry& entry) {
  const auto refuse = [&](const std::string& reason) {
    throw Error(Code::kUnsupported, "Quoll cannot run {}. {}", entry.id, reason);
  };
  if (!entry.error.empty()) refuse(entry.error);
  if (entry.path.empty()) return {};
  struct stat status {};
  const bool exists = ::stat(entry.path.c_str(), &status) == 0;
  const std::string stamp = fmt::format("{} {} {} {}", entry.path.string(), status.st_size, status.st_mtime,
                                        entry.settings.chat_template);

  const std::lock_guard lock(mutex_);
  Known& known = known_[entry.id];
  if (known.stamp.empty() || (exists && known.stamp != stamp)) {
    try {
      known = {stamp, read_description(entry)};
    } catch (const Error& error) {
      if (error.code() == Code::kSystem) throw;  // which may pass
      known = {.stamp = stamp, .error = error.what()};
    }
    known.description.modified = std::chrono::system_clock::from_time_t(status.st_mtime);
  }
  if (!known.error.empty()) refuse(known.error);
  return known.description;
}

}  // namespace quoll
