#include "server/models/facts.h"

#include "server/api/replies.h"
#include "text/tokenizer.h"

namespace quoll {
namespace {

Json sampling_preset(const Engine& engine, bool thinking, bool with_tools) {
  Request request = engine.new_request();
  request.sampling = engine.chat_sampling(thinking, with_tools);
  const Json all = settings_json(request);
  Json preset;
  for (const char* key : {"temperature", "top_k", "top_p", "min_p"}) preset[key] = all[key];
  return preset;
}

}  // namespace

ModelFacts::ModelFacts(const Engine& engine) : has_vision(engine.has_vision()) {
  constexpr int kBytePairVocabulary = 2;  // llama.cpp's number for it
  meta = {{"vocab_type", kBytePairVocabulary},  {"n_vocab", engine.config().vocabulary},
          {"n_ctx", engine.context()},          {"n_ctx_train", engine.config().trained_context},
          {"n_embd", engine.config().hidden},   {"n_params", engine.costs().parameters},
          {"size", engine.costs().weight_bytes}};

  const Tokenizer& tokenizer = engine.tokenizer();
  const auto text_of = [&](std::optional<Token> token) { return token ? tokenizer.piece(*token) : ""; };
  properties = {{"default_generation_settings",
                 {{"n_ctx", engine.context()}, {"params", settings_json(engine.new_request())}}},
                {"total_slots", engine.parallel()},
                {"model_path", engine.path().string()},
                {"chat_template", engine.chat_template()},
                {"bos_token", text_of(tokenizer.bos())},
                {"eos_token", text_of(tokenizer.eos())},
                {"modalities", {{"vision", has_vision}, {"video", has_vision}, {"audio", false}}},
                {"sampling_presets",
                 {{"thinking", sampling_preset(engine, true, false)},
                  {"coding", sampling_preset(engine, true, true)},
                  {"instruct", sampling_preset(engine, false, false)}}}};
}

}  // namespace quoll
