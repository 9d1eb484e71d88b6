// The routes that describe the model, or use its tokenizer and template, without generating.

#include <nlohmann/json.hpp>

#include "server/api.h"
#include "server/chat_request.h"
#include "server/replies.h"
#include "server/requests.h"
#include "text/utf8.h"

namespace quoll {
namespace {

// A piece that is not whole characters is given as its bytes.
Json piece_json(std::string_view piece) {
  if (!find_invalid_utf8(piece)) return piece;
  return std::vector<uint8_t>(piece.begin(), piece.end());
}

}  // namespace

void list_models(const Api& api, const Fields& /*body*/, Exchange& exchange) {
  constexpr int kBytePairVocabulary = 2;  // llama.cpp's number for it
  const Engine& engine = api.engine;
  const Json text = Json::array({"text"});
  const Json model{{"id", api.model_name},
                   {"object", "model"},
                   {"created", api.started},
                   {"owned_by", "quoll"},
                   {"meta",
                    {{"vocab_type", kBytePairVocabulary},
                     {"n_vocab", engine.config().vocabulary},
                     {"n_ctx", engine.context()},
                     {"n_ctx_train", engine.config().trained_context},
                     {"n_embd", engine.config().hidden},
                     {"n_params", engine.costs().parameters},
                     {"size", engine.costs().weight_bytes}}},
                   {"architecture", {{"input_modalities", text}, {"output_modalities", text}}}};
  const Json ollama_model{{"name", api.model_name},
                          {"model", api.model_name},
                          {"type", "model"},
                          {"capabilities", Json::array({"completion"})}};
  exchange.respond(
      200,
      to_text({{"object", "list"}, {"data", Json::array({model})}, {"models", Json::array({ollama_model})}}));
}

void report_properties(const Api& api, const Fields& /*body*/, Exchange& exchange) {
  const Engine& engine = api.engine;
  const Tokenizer& tokenizer = engine.tokenizer();
  const auto text_of = [&](std::optional<Token> token) { return token ? tokenizer.piece(*token) : ""; };
  exchange.respond(200,
                   to_text({{"default_generation_settings",
                             {{"n_ctx", engine.context()}, {"params", settings_json(engine.new_request())}}},
                            {"total_slots", engine.parallel()},
                            {"model_alias", api.model_name},
                            {"model_path", engine.path().string()},
                            {"chat_template", engine.chat_template()},
                            {"bos_token", text_of(tokenizer.bos())},
                            {"eos_token", text_of(tokenizer.eos())},
                            {"modalities", {{"vision", false}, {"audio", false}}},
                            {"build_info", kBuildName},
                            {"is_sleeping", false}}));
}

// "add_special" changes nothing: these models put no token before or after a text.
void tokenize(const Api& api, const Fields& body, Exchange& exchange) {
  const Json* content = body.find("content");
  if (content == nullptr) body.reject("content", "a string");
  const AddedTokens added =
      body.boolean("parse_special").value_or(true) ? AddedTokens::kParse : AddedTokens::kAsText;
  const bool with_pieces = body.boolean("with_pieces").value_or(false);

  std::string list;
  for (const Token token : read_tokens(*content, "content", api.engine, added)) {
    if (!list.empty()) list += ',';
    list += with_pieces ? to_text({{"id", token}, {"piece", piece_json(api.engine.tokenizer().piece(token))}})
                        : std::to_string(token);
  }
  exchange.respond(200, with_member("{}", "tokens", "[" + list + "]"));
}

void detokenize(const Api& api, const Fields& body, Exchange& exchange) {
  if (body.find("tokens") == nullptr) body.reject("tokens", "an array of token ids");
  const std::vector<Token> tokens = read_tokens(body.array("tokens"), "tokens", api.engine);
  exchange.respond(200, to_text({{"content", replace_invalid_utf8(api.engine.tokenizer().decode(tokens))}}));
}

void apply_template(const Api& api, const Fields& body, Exchange& exchange) {
  exchange.respond(200,
                   to_text({{"prompt", api.engine.render(read_chat_completion(body).conversation).text}}));
}

void count_chat_tokens(const Api& api, const Fields& body, Exchange& exchange) {
  exchange.respond(
      200, input_tokens_text(api.engine.render(read_chat_completion(body).conversation).tokens.size()));
}

}  // namespace quoll
