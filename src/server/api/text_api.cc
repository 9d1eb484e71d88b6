// The routes that use a model's tokenizer and template without generating.

#include <nlohmann/json.hpp>

#include "server/api/api.h"
#include "server/api/chat_request.h"
#include "server/api/replies.h"
#include "server/api/requests.h"
#include "text/utf8.h"

namespace quoll {
namespace {

// A piece that is not whole characters is given as its bytes.
Json piece_json(std::string_view piece) {
  if (!find_invalid_utf8(piece)) return piece;
  return std::vector<uint8_t>(piece.begin(), piece.end());
}

}  // namespace

// "add_special" changes nothing: these models put no token before or after a text.
void tokenize(const RequestContext& api, const Fields& body, Exchange& exchange) {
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

void detokenize(const RequestContext& api, const Fields& body, Exchange& exchange) {
  if (body.find("tokens") == nullptr) body.reject("tokens", "an array of token ids");
  const std::vector<Token> tokens = read_tokens(body.array("tokens"), "tokens", api.engine);
  exchange.respond(200, to_text({{"content", replace_invalid_utf8(api.engine.tokenizer().decode(tokens))}}));
}

void apply_template(const RequestContext& api, const Fields& body, Exchange& exchange) {
  exchange.respond(200, to_text({{"prompt", api.render(read_chat_completion(body).conversation).text}}));
}

void count_chat_tokens(const RequestContext& api, const Fields& body, Exchange& exchange) {
  exchange.respond(200, input_tokens_text(api.render(read_chat_completion(body).conversation).tokens.size()));
}

}  // namespace quoll
