// How the server listens and answers.
#include "cli/flags/groups.h"

namespace quoll::flags {

Groups server_flags() {
  const Options defaults;
  // clang-format off
  return {
    {"Server", kServe, {
      {{"--host"}, "ADDRESS", "LLAMA_ARG_HOST",
       fmt::format("The address to listen on. Default: {}.", defaults.server.host),
       [](O o, V v) { o.server.host = nonempty(v); }},
      {{"--port"}, "PORT", "LLAMA_ARG_PORT",
       fmt::format("The port to listen on; 0 picks a free one. Default: {}.", defaults.server.port),
       [](O o, V v) { o.server.port = static_cast<uint16_t>(integer(v, 0, UINT16_MAX)); }},
      {{"-a", "--alias"}, "NAME", "LLAMA_ARG_ALIAS",
       "The model's name in the API. Default: the name of its repository, file or folder.",
       [](O o, V v) { o.server.alias = v.text; }},
      {{"-np", "--parallel"}, "N", "LLAMA_ARG_N_PARALLEL",
       fmt::format("Requests computed together; the others wait. Default: {}.", defaults.engine.parallel),
       [](O o, V v) { o.engine.parallel = count_or_default(v, 1, 256).value_or(EngineOptions().parallel); }},
      {{"-to", "--timeout"}, "SECONDS", "LLAMA_ARG_TIMEOUT",
       fmt::format("How long a client may neither send nor read. Default: {}.", defaults.server.timeout.count()),
       [](O o, V v) { o.server.timeout = std::chrono::seconds(integer(v, 1, 10'000'000)); }},
      {{"--reasoning-format"}, "FORMAT", "LLAMA_ARG_THINK",
       "auto (the default) and deepseek put thinking in reasoning_content; none leaves it in content.",
       [](O o, V v) { o.server.split_reasoning = choice<bool>(v, {{"auto", true}, {"deepseek", true}, {"none", false}}); }},
    }},
  };
  // clang-format on
}

}  // namespace quoll::flags
