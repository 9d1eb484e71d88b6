// Option libraries read "-hf" as "-h -f", so llama-server's names need a parser of their own.
#include "cli/arguments.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/search.h"
#include "base/strings.h"
#include "cli/flag_names.h"
#include "cli/flags.h"
#include "cli/flags/foreign.h"
#include "cli/flags/groups.h"
#include "cli/launch.h"
#include "cli/memory.h"

extern "C" char** environ;  // NOLINT(readability-redundant-declaration): macOS declares it nowhere

namespace quoll {
namespace {

constexpr std::string_view kVariablePrefix = "LLAMA_ARG_";

// What is typed for these, or set in their variables, is not for further models.
constexpr std::string_view kOneModelFlags[] = {"--model", "--hf-repo", "--hf-file", "--alias", "--mmproj"};

// These have no effect in the settings of one of several models.
constexpr std::string_view kWholeServerFlags[] = {"--host",
                                                  "--port",
                                                  "--timeout",
                                                  "--cors-origins",
                                                  "--cors-methods",
                                                  "--cors-headers",
                                                  "--cors-credentials",
                                                  "--video-ffmpeg-dir",
                                                  "--allowed-hosts",
                                                  "--api-prefix",
                                                  "--metrics",
                                                  "--slots",
                                                  "--webui",
                                                  "--path",
                                                  "--drain-seconds",
                                                  "--reuse-port",
                                                  "--cache-shared",
                                                  "--embedding-model",
                                                  "--rerank-model",
                                                  "--models-dir",
                                                  "--models-preset",
                                                  "--models-max",
                                                  "--models-autoload",
                                                  "--models-memory-margin",
                                                  "--verbose",
                                                  "--log-file",
                                                  "--no-log-file",
                                                  "--log-jsonl",
                                                  "--log-level",
                                                  "--log-verbosity",
                                                  "--log-disable",
                                                  "--log-timestamps",
                                                  "--cache-list",
                                                  "--list-devices",
                                                  "--version",
                                                  "--help",
                                                  "--help-all",
                                                  "--help-names"};

// Repeats of these add up. For any other flag the last value counts.
constexpr std::string_view kRepeatableFlags[] = {
    "--api-key",       "--api-key-file",         "--cors-origins",         "--allowed-hosts", "--models-dir",
    "--models-preset", "--chat-template-kwargs", "--dry-sequence-breaker", "--logit-bias",    "--spec-type",
    "--n-cpu-moe",     "--override-kv",          "--override-tensor",      "--reverse-prompt"};

// The flags of each set contradict each other, so one from a stronger source puts the others aside.
constexpr std::array<std::string_view, 4> kRivals[] = {
    {"--model", "--hf-repo"},
    {"--model", "--hf-file"},
    {"--spec-draft-model", "--spec-draft-hf"},
    {"--chat-template", "--chat-template-file"},
    {"--grammar", "--grammar-file", "--json-schema", "--json-schema-file"},
    {"--samplers", "--sampler-seq"},
    {"--kv-bits", "--cache-type-k"},
    {"--kv-bits", "--cache-type-v"},
    {"--parallel", "--disable-batching"},
    {"--cache-ram", "--max-bytes"},
    {"--rope-scale", "--rope-freq-scale"},
    {"--mmproj-auto", "--no-mmproj", "--model-type"},
    {"--mmproj-offload", "--mmproj-device"},
    {"--log-file", "--no-log-file"},
    {"--verbose", "--log-verbosity", "--log-level", "--log-disable"}};

// Turned off, these ask for nothing.
constexpr std::string_view kOneWaySwitches[] = {"--disable-batching", "--no-log-file", "--verbose",
                                                "--log-disable"};

bool is_among(const Flag& flag, std::span<const std::string_view> names) {
  return contains(names, flag.names.back());
}

// Each variable's name and value, empty ones included.
std::map<std::string, std::string> all_variables() {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const size_t equals = text.find('='); equals != std::string_view::npos)
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

// As api_key_flag(), but a variable such as API_KEY is some other program's.
std::optional<std::string_view> api_key_flag_of_variable(std::string_view name) {
  const std::string lower = ascii_lowercase(name);
  return lower.starts_with("llama") || lower.starts_with("quoll") ? api_key_flag(name) : std::nullopt;
}

// LLAMA_ARG_NO_MMAP for the switch with LLAMA_ARG_MMAP; empty for other flags.
std::string negated_variable(const Flag& flag) {
  if (!flag.is_switch() || !flag.variable.starts_with(kVariablePrefix)) return "";
  return std::string(flag.variable).insert(kVariablePrefix.size(), "NO_");
}

// As in llama-server, the negated one wins.
std::optional<Value> variable_of(const Flag& flag) {
  if (const std::string name = negated_variable(flag); !name.empty())
    if (const auto off = environment_variable(name.c_str()))
      return Value{name, Value{name, *off}.boolean() ? "false" : "true"};
  if (const auto text = environment_variable(flag.variable.c_str())) return Value{flag.variable, *text};
  return std::nullopt;
}

// An unknown flag is an error, but a variable may be meant for another program.
void note_unknown_variables(Options& options) {
  std::set<std::string, std::less<>> known;
  for (const Flag* flag : flags_of(~0U)) known.insert({flag->variable, negated_variable(*flag)});
  for (const auto& [name, text] : all_variables())
    if (name.starts_with(kVariablePrefix) && !known.contains(name) && !api_key_flag_of_variable(name))
      options.notes.push_back(fmt::format("{} has no effect: Quoll does not know this variable.", name));
}

void settle(Options& options);

// Takes the arguments from left to right.
class Parser {
 public:
  explicit Parser(std::span<const std::string_view> arguments) : rest_(arguments) {}

  Options parse() {
    if (!rest_.empty() && !rest_.front().starts_with('-')) read_command();
    if (options_.command == kAgent) return options_;  // it reads the rest itself
    read_typed();
    if (options_.help || options_.version) return options_;
    if (further_model_)
      for (const Section& section : *further_model_) read_section(section, /*of_further_model=*/true);
    if (!options_.config_file.empty()) read_config_file();
    if (launch_) read_launch_variables();
    read_variables();
    if (launch_) take_launch_defaults();
    if (options_.compares) read_reference();
    return options_;
  }

  Options parse_for_model(std::span<const Section> sections) {
    further_model_ = sections;
    return parse();
  }

 private:
  using Values = std::map<const Flag*, std::string>;

  void read_typed() {
    while (!rest_.empty() && !options_.compares)
      rest_.front().starts_with('-') && rest_.front() != "--" ? read_flag() : read_operand();
  }

  // What follows --against.
  void read_reference() {
    Parser parser(rest_);
    Options& reference = parser.options_;
    reference.command = options_.command;
    reference.engine.cpu.threads = options_.engine.cpu.threads;
    parser.read_typed();
    for (const FlagGroup& group : flag_groups())
      for (const Flag& flag : group.flags)
        if (parser.given_.contains(&flag) &&
            ((group.commands & ~(kBench | kPerplexity)) == 0 || (group.commands & kFlags) != 0))
          throw Error(Code::kInvalidInput, "{} holds for both models. Put it before --against.",
                      flag.names.back());
    const bool names_model = reference.source.is_named();
    parser.read_variables();
    if (!names_model) reference.source = options_.source;
    reference.source.offline |= options_.source.offline;
    settle(reference);
    options_.notes.insert(options_.notes.end(), reference.notes.begin(), reference.notes.end());
    options_.reference = std::make_shared<const Options>(std::move(reference));
  }

  std::string_view take() {
    const std::string_view argument = rest_.front();
    rest_ = rest_.subspan(1);
    return argument;
  }

  // The flag that does a flag's work.
  const Flag& meant(const Flag& flag) const {
    if (flag.same_as.empty()) return flag;
    const Flag* own = find_flag(flag.same_as, options_.command);
    if (own == nullptr) throw unknown_flag(flag.same_as, options_.command);
    return *own;
  }

  bool is_for_another_model(const Flag& flag) const {
    return further_model_ && is_among(meant(flag), kOneModelFlags);
  }

  void apply(const Flag& flag, const Value& value) {
    if (!is_for_another_model(flag)) apply_always(flag, value);
  }

  void apply_typed(const Flag& flag, const Value& value) {
    if (is_for_another_model(flag)) return;
    note_repeat(flag, value, typed_);
    apply_always(flag, value);
  }

  // No note quotes a value, which may be a secret.
  void note_repeat(const Flag& flag, const Value& value, Values& earlier) {
    std::string& known = earlier.try_emplace(&meant(flag), value.text).first->second;
    if (std::exchange(known, value.text) != value.text && !is_among(meant(flag), kRepeatableFlags))
      options_.notes.push_back(
          fmt::format("{} is given more than once, and the last value counts.", value.source));
  }

  void apply_always(const Flag& flag, Value value) {
    if (meant(flag).placeholder == "PATH") value.text = flags::resolved_path(value);
    if (meant(flag).placeholder == "TOKENS") value.text = flags::without_count_unit(value.text);
    meant(flag).apply(options_, value);
    given_.insert(&meant(flag));
    options_.given.push_back({std::string(meant(flag).names.back()), value.source});
    if (!is_among(meant(flag), kOneWaySwitches) || value.boolean()) deciding_[&meant(flag)] = value.source;
    // mlx-openai-server lets its command be left out.
    launch_ |= flag.names.back() == "--model-path" || flag.names.back() == "--config";
  }

  // For the sources that the command line wins over, from the strongest to the weakest.
  void apply_unless_given(std::string_view name, const Value& value) {
    const Flag* flag = find_flag(name, options_.command);
    if (flag != nullptr && !given_.contains(&meant(*flag))) apply(*flag, value);
  }

  void read_command() {
    const std::string_view word = take();
    launch_ = word == "launch";
    if (launch_) return;
    std::vector<std::string_view> names{"launch"};
    for (const CommandInfo& info : commands()) {
      if (info.name == word) {
        options_.command = info.command;
        return;
      }
      names.push_back(info.name);
    }
    if (word != "help")
      throw Error(Code::kInvalidInput,
                  "There is no command \"{}\".{} A model goes after -m or -hf; see `quoll --help`.", word,
                  suggestion(word, names));
    options_.help = true;
    if (!rest_.empty() && !rest_.front().starts_with('-') && rest_.front() != "help") read_command();
  }

  // "--" announces one that may start with a dash.
  void read_operand() {
    if (rest_.front() == "--" && rest_.size() > 1) take();
    const std::string_view word = take();
    if ((options_.command & (kShow | kRemove | kCache)) != 0)
      return options_.operands.push_back(std::string(word));
    const CommandInfo& info = command_info(options_.command);
    if (options_.command == kChat && !options_.question) {
      options_.question = word;
      return;
    }
    if (info.operand.empty() || options_.question || !options_.source.repository.empty())
      throw Error(
          Code::kInvalidInput,
          "\"{}\" belongs to no flag. A command comes first, and a value with spaces needs quotes; see "
          "`quoll {} --help`.",
          word, info.name);
    apply(*find_flag("--hf-repo", options_.command), {std::string(info.name), std::string(word)});
  }

  void read_flag() {
    const std::string_view argument = take();
    const size_t equals = argument.find('=');
    const bool has_value = equals != std::string_view::npos;
    std::string name(argument.substr(0, equals));
    std::replace(name.begin(), name.end(), '_', '-');  // llama-server takes --ctx_size too

    const Flag* flag = find_flag(name, options_.command);
    if (flag == nullptr && name.starts_with("--no-") && !has_value) {
      const Flag* positive = find_flag("--" + name.substr(5), options_.command);
      if (positive != nullptr && positive->is_switch()) return apply_typed(*positive, {name, "false"});
    }
    if (flag == nullptr) throw unknown_flag(name, options_.command);
    if (has_value) return apply_typed(*flag, {name, std::string(argument.substr(equals + 1))});
    if (flag->is_switch()) return apply_typed(*flag, {name, "true"});
    if (flag->placeholder.starts_with('[') && (rest_.empty() || rest_.front().starts_with('-')))
      return apply_typed(*flag, {name, "on"});
    if (rest_.empty() || find_flag(rest_.front(), options_.command) != nullptr)
      throw Error(Code::kInvalidInput, "{0} needs a value: write {0} {1}.", name, flag->placeholder);
    std::string text(take());
    if (flag->placeholder.find(' ') != std::string_view::npos) {
      if (rest_.empty() || rest_.front().starts_with("--"))
        throw Error(Code::kInvalidInput, "{0} needs two values: write {0} {1}.", name, flag->placeholder);
      text += " " + std::string(take());
    }
    apply_typed(*flag, {name, text});
  }

  // A weaker -hff completes a stronger -hf, unless that has a quant or has replaced the file's repository.
  bool is_file_of_another_model(const Flag& flag, const Flag& stronger) const {
    if (flag.names.back() != "--hf-file" || stronger.names.back() != "--hf-repo") return false;
    const std::string& repository = options_.source.repository;
    return repository.find(':') != std::string::npos ||
           environment_variable(stronger.variable.c_str()).value_or(repository) != repository;
  }

  // Says so in the log, if it does.
  bool yields_to(const Values& stronger, const Flag& flag, const Value& value) {
    for (const auto& [other, source] : stronger) {
      const auto has_both = [&, rival = other](const auto& set) {
        return is_among(meant(flag), set) && is_among(*rival, set);
      };
      if (!is_file_of_another_model(flag, *other) && std::ranges::none_of(kRivals, has_both)) continue;
      flags::note_ignored(options_, value, source + " wins over it");
      return true;
    }
    return false;
  }

  // Whoever tried to set a key must not get an open server, so near spellings count, and an empty one is an
  // error.
  void read_key_variables() {
    const std::set<const Flag*> stronger = given_;
    std::string empty_variable;
    for (const auto& [name, text] : all_variables()) {
      const Flag* flag = find_flag(api_key_flag_of_variable(name).value_or(""), options_.command);
      if (flag == nullptr || stronger.contains(flag)) continue;
      if (text.empty())
        empty_variable = name;
      else
        apply(*flag, {name, text});
    }
    if (options_.command == kServe && !empty_variable.empty() && options_.server.api_keys.empty())
      throw Error(Code::kInvalidInput,
                  "{} is set and empty. Give it a value, or unset it to serve without a key.",
                  empty_variable);
  }

  void read_variables() {
    if ((options_.command & (kServe | flags::kAsking)) != 0) read_key_variables();
    const Values stronger = deciding_;
    for (const Flag* flag : flags_of(options_.command)) {
      if (flag->variable.empty() || given_.contains(&meant(*flag)) || is_for_another_model(*flag)) continue;
      const std::optional<Value> value = variable_of(*flag);
      if (value && !yields_to(stronger, *flag, *value)) apply(*flag, *value);
    }
    if (options_.command == kServe) note_unknown_variables(options_);
  }

  // An error about a file that the setting names must lead back to the setting.
  void apply_from_file(const Flag& flag, const Value& value) {
    try {
      apply_always(flag, value);
    } catch (const Error& error) {
      if (std::string_view(error.what()).find(value.source) != std::string_view::npos) throw;
      throw Error(error.code(), "{}: {}", value.source, error.what());
    }
  }

  void read_section(const Section& section, bool of_further_model = false) {
    const std::set<const Flag*> stronger = given_;
    const Values rivals = deciding_;
    Values values;
    for (const Setting& setting : section) {
      const auto [flag, value] = flag_of(setting, options_.command);
      if (of_further_model && is_among(meant(*flag), kWholeServerFlags)) {
        flags::note_ignored(options_, value, "it holds for the whole server, not for a model");
      } else if (!stronger.contains(&meant(*flag))) {
        if (yields_to(rivals, *flag, value)) continue;
        note_repeat(*flag, value, values);
        apply_from_file(*flag, value);
      } else if (typed_.contains(&meant(*flag))) {
        flags::note_ignored(options_, value, "the command line wins over it");
      }
    }
  }

  void read_config_file() {
    const LaunchSettings file = read_launch_file(options_.config_file);
    options_.models.in_config_file = file.models.size() > 1;
    if (!options_.models.in_config_file && !further_model_) read_section(file.models.front());
    read_section(file.server);
    for (const std::string& note : file.notes) options_.notes.push_back(note);
    for (const std::string& warning : file.warnings) options_.warnings.push_back(warning);
  }

  void read_launch_variables() {
    for (const LaunchDefault& entry : launch_defaults())
      if (entry.variable != nullptr)
        if (const auto text = environment_variable(entry.variable))
          apply_unless_given(entry.flag, {entry.variable, *text});
  }

  void take_launch_defaults() {
    const int64_t users_window = options_.engine.sampling.over({}).reply_last_n;
    for (const LaunchDefault& entry : launch_defaults())
      if (!entry.value.empty()) apply_unless_given(entry.flag, {"launch", std::string(entry.value)});
    options_.engine.sampling.set(&Sampling::reply_last_n, users_window);  // no default shortens it
    if (options_.server.aliases.empty() && !options_.source.written_path.empty())
      options_.server.aliases = {options_.source.written_path};
    options_.server.mlx_health = true;
  }

  std::span<const std::string_view> rest_;
  Options options_;
  bool launch_ = false;
  std::optional<std::span<const Section>> further_model_;
  std::set<const Flag*> given_;
  Values deciding_;  // the source of each flag that can put a rival aside
  Values typed_;
};

KvTypes kv_types(std::optional<KvType> keys, std::optional<KvType> values) {
  const KvType given = keys.value_or(values.value_or(KvType::kF16));
  const KvType other = is_quantised(given) ? KvType::kF16 : given;
  return {keys.value_or(other), values.value_or(other)};
}

void settle(Options& options) {
  const ModelSource& source = options.source;
  if (!source.path.empty() && !source.repository.empty())
    throw Error(Code::kInvalidInput, "Both -m and -hf name a model. Keep one of them.");
  if (!source.file.empty() && source.repository.empty())
    throw Error(Code::kInvalidInput, "-hff names a file in a repository. Name the repository with -hf.");
  if (options.embedding_source.is_named() && !options.server.embeddings)
    throw Error(Code::kInvalidInput,
                "--no-embeddings turns off the routes for --embedding-model. Keep one of them.");
  if (options.server.tls_certificate.empty() != options.server.tls_key.empty())
    throw Error(Code::kInvalidInput, "TLS needs both --ssl-cert-file and --ssl-key-file. Add the other.");

  flags::settle_escapes(options);
  flags::settle_tensor_rules(options);
  ModelOptions& model = options.engine.model;
  model.kv_type = kv_types(options.key_type, options.value_type);
  options.engine.speculation.draft_model.kv_type = kv_types(options.draft_key_type, options.draft_value_type);
  model.max_rows = std::min(model.max_rows, options.batch_limit.value_or(model.max_rows));
}

Options settled(Options options) {
  settle(options);
  flags::settle_speculation(options);
  flags::settle_vision(options);
  settle_memory(options);
  return options;
}

}  // namespace

Options parse_arguments(std::span<const std::string_view> arguments) {
  Options options = settled(Parser(arguments).parse());
  options.arguments.assign(arguments.begin(), arguments.end());
  return options;
}

Options options_of_model(const Options& base, std::span<const Section> sections) {
  const std::vector<std::string_view> arguments(base.arguments.begin(), base.arguments.end());
  return settled(Parser(arguments).parse_for_model(sections));
}

}  // namespace quoll
