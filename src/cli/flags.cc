#include "cli/flags.h"

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/strings.h"

namespace quoll {
namespace {

constexpr unsigned kGenerating = kServe | kChat;
constexpr unsigned kComputing = kGenerating | kBench;
constexpr unsigned kEveryCommand = ~0U;

constexpr int64_t kMostTokens = INT32_MAX;

constexpr CommandInfo kCommands[] = {
    {kServe, "serve", "", "Serve a model over HTTP. This is the default."},
    {kChat, "chat", "", "Talk to a model in the terminal, or answer each line of piped input."},
    {kBench, "bench", "", "Measure prefill and decode speed against this machine's limits."},
    {kPull, "pull", "OWNER/NAME[:QUANT]", "Download a model into the cache and print its path."},
    {kList, "list", "", "List the models in the cache."},
    {kFlags, "flags", "", "Print the reference for every flag, in Markdown."},
};

[[noreturn]] void refuse(const Value& value, std::string_view wanted) {
  throw Error(Code::kInvalidInput, "{} takes {}, not \"{:.200}\".", value.source, wanted, value.text);
}

int64_t integer(const Value& value, int64_t least, int64_t most) {
  const auto number = parse_integer<int64_t>(trimmed(value.text));
  if (!number || *number < least || *number > most)
    refuse(value, fmt::format("a whole number from {} to {}", least, most));
  return *number;
}

size_t count(const Value& value, int64_t least, int64_t most) {
  return static_cast<size_t>(integer(value, least, most));
}

// Nothing for a number below `least_meant`, by which llama-server's users ask for the default.
std::optional<size_t> count_or_default(const Value& value, int64_t least_meant, int64_t most) {
  const int64_t number = integer(value, -1, most);
  if (number < least_meant) return std::nullopt;
  return static_cast<size_t>(number);
}

double number(const Value& value, double least, double most) {
  const std::string text(trimmed(value.text));
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  if (text.empty() || *end != '\0' || !(number >= least && number <= most))
    refuse(value, fmt::format("a number from {:g} to {:g}", least, most));
  return number;
}

template <class T>
T choice(const Value& value, std::initializer_list<std::pair<std::string_view, T>> choices) {
  const std::string word = ascii_lowercase(trimmed(value.text));
  std::string names;
  for (const auto& [name, meaning] : choices) {
    if (word == name) return meaning;
    if (!names.empty()) names += name == std::prev(choices.end())->first ? " or " : ", ";
    names += name;
  }
  refuse(value, names);
}

const std::string& nonempty(const Value& value) {
  if (value.text.empty()) refuse(value, "a value");
  return value.text;
}

KvType kv_type(const Value& value) {
  return choice<KvType>(value, {{"f16", KvType::kF16}, {"bf16", KvType::kBF16}, {"f32", KvType::kF32}});
}

void set_seed(Options& options, const Value& value) {
  const int64_t seed = integer(value, -1, INT64_MAX);
  options.engine.sampling.seed.reset();
  if (seed != -1 && seed != UINT32_MAX) options.engine.sampling.seed = seed;  // llama-server's two "random"s
}

void set_rope_base(Options& options, const Value& value) {
  const double base = number(value, 0, 1e12);
  options.engine.model.rope.base = base > 0 ? std::optional(base) : std::nullopt;
}

void set_template(Options& options, const Value& value) {
  // llama-server also takes names here, and "chatml" as a template would be the whole prompt.
  if (value.text.find("{{") == std::string::npos) refuse(value, "the source of a Jinja template");
  options.engine.chat_template = value.text;
}

void merge_template_variables(Options& options, const Value& value) {
  using Json = nlohmann::ordered_json;
  constexpr int kDeepest = 64;
  const auto limit_depth = [&](int depth, Json::parse_event_t, Json&) {
    if (depth > kDeepest) refuse(value, fmt::format("JSON nested {} deep at most", kDeepest));
    return true;
  };
  const Json added = Json::parse(value.text, limit_depth, /*allow_exceptions=*/false);
  if (!added.is_object()) refuse(value, R"(a JSON object, such as '{"enable_thinking":false}')");
  std::string& variables = options.engine.chat_template_kwargs;
  Json merged = variables.empty() ? Json::object() : Json::parse(variables);
  merged.update(added);
  variables = merged.dump();
}

void require_jinja(Options& /*options*/, const Value& value) {
  if (!value.boolean())
    throw Error(Code::kInvalidInput,
                "{} cannot be honoured: Quoll always renders a Jinja template. Remove it.", value.source);
}

std::vector<FlagGroup> make_groups() {
  using fmt::format;
  using O = Options&;
  using V = const Value&;
  const Options defaults;
  // clang-format off
  return {
    {"Local model", kComputing, {
      {{"-m", "--model"}, "PATH", "LLAMA_ARG_MODEL",
       "A GGUF file, or a folder with a GGUF, safetensors or MLX model. With neither this nor -hf, Quoll picks one.",
       [](O o, V v) { o.source.path = nonempty(v); }},
    }},
    {"Model from the hub", kComputing | kPull, {
      {{"-hf", "-hfr", "--hf-repo"}, "OWNER/NAME[:QUANT]", "LLAMA_ARG_HF_REPO",
       "A Hugging Face repository, downloaded if the cache lacks it.",
       [](O o, V v) { o.source.repository = nonempty(v); }},
      {{"-hff", "--hf-file"}, "PATH", "LLAMA_ARG_HF_FILE",
       "The exact file in that repository, in place of a quant.",
       [](O o, V v) { o.source.file = nonempty(v); }},
      {{"-hft", "--hf-token"}, "TOKEN", "HF_TOKEN",
       "For private and gated repositories. Default: the stored Hugging Face login.",
       [](O o, V v) { o.source.token = v.text; }},
      {{"--offline"}, "", "LLAMA_ARG_OFFLINE",
       "Use only the cache, never the network.",
       [](O o, V v) { o.source.offline = v.boolean(); }},
    }},
    {"Server", kServe, {
      {{"--host"}, "ADDRESS", "LLAMA_ARG_HOST",
       format("The address to listen on. Default: {}.", defaults.server.host),
       [](O o, V v) { o.server.host = nonempty(v); }},
      {{"--port"}, "PORT", "LLAMA_ARG_PORT",
       format("The port to listen on; 0 picks a free one. Default: {}.", defaults.server.port),
       [](O o, V v) { o.server.port = static_cast<uint16_t>(integer(v, 0, UINT16_MAX)); }},
      {{"-a", "--alias"}, "NAME", "LLAMA_ARG_ALIAS",
       "The model's name in the API. Default: the name of its repository, file or folder.",
       [](O o, V v) { o.server.alias = v.text; }},
      {{"-np", "--parallel"}, "N", "LLAMA_ARG_N_PARALLEL",
       format("Requests computed together; the others wait. Default: {}.", defaults.engine.parallel),
       [](O o, V v) { o.engine.parallel = count_or_default(v, 1, 256).value_or(EngineOptions().parallel); }},
      {{"-to", "--timeout"}, "SECONDS", "LLAMA_ARG_TIMEOUT",
       format("How long a client may neither send nor read. Default: {}.", defaults.server.timeout.count()),
       [](O o, V v) { o.server.timeout = std::chrono::seconds(integer(v, 1, 10'000'000)); }},
      {{"--reasoning-format"}, "FORMAT", "LLAMA_ARG_THINK",
       "auto (the default) and deepseek put thinking in reasoning_content; none leaves it in content.",
       [](O o, V v) { o.server.split_reasoning = choice<bool>(v, {{"auto", true}, {"deepseek", true}, {"none", false}}); }},
    }},
    {"Replies", kGenerating, {
      {{"-c", "--ctx-size"}, "TOKENS", "LLAMA_ARG_CTX_SIZE",
       "The longest conversation, prompt plus reply, for each request. Default: 0, the model's own limit.",
       [](O o, V v) { o.engine.context = count(v, 0, kMostTokens); }},
      {{"-n", "--predict", "--n-predict"}, "TOKENS", "LLAMA_ARG_N_PREDICT",
       "The longest reply, for requests that give no length. Default: -1, no limit.",
       [](O o, V v) { o.engine.max_tokens = count_or_default(v, 0, kMostTokens); }},
      {{"--ignore-eos"}, "", "",
       "Never choose a token that ends the reply.",
       [](O o, V v) { o.engine.ignore_eos = v.boolean(); }},
      {{"--cache-prompt"}, "", "LLAMA_ARG_CACHE_PROMPT",
       "Reuse what earlier requests computed. On by default; --no-cache-prompt turns it off.",
       [](O o, V v) { o.engine.cache_prompt = v.boolean(); }},
    }},
    {"Sampling defaults, in place of the model's published settings", kGenerating, {
      {{"--temp", "--temperature"}, "X", "LLAMA_ARG_TEMPERATURE",
       "Higher is more random; 0 always takes the best token.",
       [](O o, V v) { o.engine.sampling.temperature = number(v, 0, 1000); }},
      {{"--top-k"}, "N", "LLAMA_ARG_TOP_K",
       "Keep the N best tokens; 0 keeps all.",
       [](O o, V v) { o.engine.sampling.top_k = integer(v, -1, kMostTokens); }},
      {{"--top-p"}, "X", "LLAMA_ARG_TOP_P",
       "Keep the best tokens that add up to this probability; 1 keeps all.",
       [](O o, V v) { o.engine.sampling.top_p = number(v, 0, 1); }},
      {{"--min-p"}, "X", "LLAMA_ARG_MIN_P",
       "Keep tokens with at least this share of the best one's probability; 0 keeps all.",
       [](O o, V v) { o.engine.sampling.min_p = number(v, 0, 1); }},
      {{"-s", "--seed"}, "N", "LLAMA_ARG_SEED",
       "Makes sampling repeatable. Default: -1, a new seed for each request.",
       set_seed},
    }},
    {"Chat template", kGenerating, {
      {{"--chat-template"}, "JINJA", "LLAMA_ARG_CHAT_TEMPLATE",
       "The source of a template to use in place of the model's.",
       set_template},
      {{"--chat-template-file"}, "PATH", "LLAMA_ARG_CHAT_TEMPLATE_FILE",
       "The same, from a file.",
       [](O o, V v) { set_template(o, {v.source + " " + v.text, read_text_file(nonempty(v))}); }},
      {{"--chat-template-kwargs"}, "JSON", "LLAMA_ARG_CHAT_TEMPLATE_KWARGS",
       "An object of variables for the template. Repeats merge.",
       merge_template_variables},
      {{"-rea", "--reasoning"}, "MODE", "LLAMA_ARG_REASONING",
       "Whether the model thinks first: on, off or auto. Default: auto, as the template decides.",
       [](O o, V v) { o.engine.thinking = choice<std::optional<bool>>(v, {{"on", true}, {"off", false}, {"auto", std::nullopt}}); }},
      {{"--jinja"}, "", "LLAMA_ARG_JINJA",
       "Changes nothing: the template is always Jinja.",
       require_jinja},
    }},
    {"Terminal chat", kChat, {
      {{"-sys", "--system-prompt"}, "TEXT", "",
       "A system message to open the conversation with.",
       [](O o, V v) { o.system_prompt = v.text; }},
    }},
    {"Benchmark", kBench, {
      {{"-p", "--n-prompt"}, "TOKENS", "",
       format("Tokens to prefill; 0 for none. Default: {}.", defaults.bench.prompt_tokens),
       [](O o, V v) { o.bench.prompt_tokens = count(v, 0, kMostTokens); }},
      {{"-n", "--n-gen"}, "TOKENS", "",
       format("Tokens to decode after them; 0 for none. Default: {}.", defaults.bench.decode_tokens),
       [](O o, V v) { o.bench.decode_tokens = count(v, 0, kMostTokens); }},
      {{"-r", "--repetitions"}, "N", "",
       format("Runs to take the median of. Default: {}.", defaults.bench.repetitions),
       [](O o, V v) { o.bench.repetitions = count(v, 1, 10'000); }},
    }},
    {"Computation", kComputing, {
      {{"-t", "--threads"}, "N", "LLAMA_ARG_THREADS",
       "Default: -1, one for each physical core that Quoll may use.",
       [](O o, V v) { o.engine.cpu.threads = count_or_default(v, 1, 1024).value_or(0); }},
      {{"-ub", "--ubatch-size"}, "TOKENS", "LLAMA_ARG_UBATCH",
       format("Tokens computed in one pass. Default: {}.", defaults.engine.model.max_rows),
       [](O o, V v) { o.engine.model.max_rows = count(v, 1, 65'536); }},
      {{"-b", "--batch-size"}, "TOKENS", "LLAMA_ARG_BATCH",
       "An upper limit on --ubatch-size.",
       [](O o, V v) { o.batch_limit = count(v, 1, kMostTokens); }},
      {{"-ctk", "--cache-type-k"}, "TYPE", "LLAMA_ARG_CACHE_TYPE_K",
       "How attention's keys and values are stored: f16 (the default), bf16 or f32.",
       [](O o, V v) { o.key_type = kv_type(v); }},
      {{"-ctv", "--cache-type-v"}, "TYPE", "LLAMA_ARG_CACHE_TYPE_V",
       "The same setting: keys and values share one type.",
       [](O o, V v) { o.value_type = kv_type(v); }},
      {{"--kernels"}, "NAME", "QUOLL_KERNELS",
       "avx512-vnni, avx2 or portable. Default: the best that this CPU runs.",
       [](O o, V v) { o.engine.cpu.kernels = v.text; }},
      {{"--spec-type"}, "TYPE", "LLAMA_ARG_SPEC_TYPE",
       "Speculative decoding. The only type is none.",
       [](O, V v) { choice<bool>(v, {{"none", false}}); }},
    }},
    {"Longer contexts", kComputing, {
      {{"--rope-scaling"}, "TYPE", "LLAMA_ARG_ROPE_SCALING_TYPE",
       "yarn or none. Default: as the model's files say.",
       [](O o, V v) { o.engine.model.rope.yarn = choice<bool>(v, {{"yarn", true}, {"none", false}}); }},
      {{"--rope-scale"}, "X", "LLAMA_ARG_ROPE_SCALE",
       "The factor by which YaRN extends the context.",
       [](O o, V v) { o.engine.model.rope.factor = number(v, 1, 1024); }},
      {{"--yarn-orig-ctx"}, "TOKENS", "LLAMA_ARG_YARN_ORIG_CTX",
       "The context that the model was trained on. Default: 0, as its files say.",
       [](O o, V v) { o.engine.model.rope.original_context = count_or_default(v, 1, kMostTokens); }},
      {{"--rope-freq-base"}, "X", "LLAMA_ARG_ROPE_FREQ_BASE",
       "The base of the rotary frequencies. Default: 0, as the model's files say.",
       set_rope_base},
    }},
    {"General", kEveryCommand, {
      {{"-v", "--verbose"}, "", "",
       "Log details too.",
       [](O o, V v) { o.verbose = v.boolean(); }},
      {{"--version"}, "", "",
       "Print the version.",
       [](O o, V v) { o.version = v.boolean(); }},
      {{"-h", "--help"}, "", "",
       "Print the flags of a command.",
       [](O o, V v) { o.help = v.boolean(); }},
    }},
  };
  // clang-format on
}

}  // namespace

bool Value::boolean() const {
  return choice<bool>(*this, {{"true", true},
                              {"1", true},
                              {"on", true},
                              {"enabled", true},
                              {"false", false},
                              {"0", false},
                              {"off", false},
                              {"disabled", false}});
}

std::span<const CommandInfo> commands() { return kCommands; }

const CommandInfo& command_info(Command command) {
  return *std::find_if(std::begin(kCommands), std::end(kCommands),
                       [&](const CommandInfo& info) { return info.command == command; });
}

std::span<const FlagGroup> flag_groups() {
  static const std::vector<FlagGroup> groups = make_groups();
  return groups;
}

}  // namespace quoll
