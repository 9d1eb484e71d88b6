// The flags of single commands, and those of all.
#include "cli/flags/groups.h"

namespace quoll::flags {

Groups command_flags() {
  const Options defaults;
  // clang-format off
  return {
    {"Terminal chat", kChat, {
      {{"-sys", "--system-prompt"}, "TEXT", "",
       "A system message to open the conversation with.",
       [](O o, V v) { o.system_prompt = v.text; }},
    }},
    {"Benchmark", kBench, {
      {{"-p", "--n-prompt"}, "TOKENS", "",
       fmt::format("Tokens to prefill; 0 for none. Default: {}.", defaults.bench.prompt_tokens),
       [](O o, V v) { o.bench.prompt_tokens = count(v, 0, kMaxTokenCount); }},
      {{"-n", "--n-gen"}, "TOKENS", "",
       fmt::format("Tokens to decode after them; 0 for none. Default: {}.", defaults.bench.decode_tokens),
       [](O o, V v) { o.bench.decode_tokens = count(v, 0, kMaxTokenCount); }},
      {{"-d", "--n-depth"}, "TOKENS,...", "",
       "Measure after a context of each of these lengths. Default: 0.",
       [](O o, V v) {
         o.bench.depths.clear();
         for (const std::string& item : list(v)) o.bench.depths.insert(count({v.source, item}, 0, kMaxTokenCount));
       }},
      {{"-r", "--repetitions"}, "N", "",
       fmt::format("Runs to take the median of. Default: {}.", defaults.bench.repetitions),
       [](O o, V v) { o.bench.repetitions = count(v, 1, 10'000); }},
    }},
    {"Perplexity", kPerplexity, {
      {{"-f", "--file"}, "PATH", "",
       "The text to read.",
       [](O o, V v) { o.perplexity.file = nonempty(v); }},
      {{"-c", "--ctx-size"}, "TOKENS", "",
       fmt::format("The text is read in chunks of this length, and the second half of each is scored. Default: {}.",
                   defaults.perplexity.chunk_tokens),
       [](O o, V v) { o.perplexity.chunk_tokens = count(v, 4, kMaxTokenCount); }},
      {{"--chunks"}, "N", "",
       "Read at most this many. Default: -1, all.",
       [](O o, V v) { o.perplexity.chunks = count_or_default(v, 1, kMaxTokenCount); }},
    }},
    {"Comparing", kBench | kPerplexity, {
      {{"--against"}, "", "",
       "Compare with a reference, which the flags after this one describe. It has the same model unless they "
       "name another, and the default settings unless they give others.",
       [](O o, V v) { o.compares = v.boolean(); }},
    }},
    {"Listing models", kList, {
      {{"--names"}, "", "",
       "Print only the names that `show`, `rm` and requests take.",
       [](O o, V v) { o.only_names = v.boolean(); }},
    }},
    {"Describing a model", kShow, {
      {{"--template"}, "", "",
       "Print only its chat template.",
       [](O o, V v) { o.show_template = v.boolean(); }},
    }},
    {"Deleting models", kRemove, {
      {{"-y", "--yes"}, "", "",
       "Delete without asking. With no terminal, nothing is deleted unless this is given.",
       [](O o, V v) { o.is_agreed = v.boolean(); }},
    }},
    {"Reference", kFlags, {
      {{"--moving"}, "", "",
       "Print the tables of other servers' flags instead.",
       [](O o, V v) { o.help_moving = v.boolean(); }},
      {{"--man"}, "", "",
       "Print the manual page instead.",
       [](O o, V v) { o.help_manual = v.boolean(); }},
    }},
    {"General", kEveryCommand, {
      {{"-v", "--verbose"}, "", "",
       "Log details too.",
       [](O o, V v) { if (v.boolean()) o.log.level = LogLevel::kDetails; }},
      {{"--version"}, "", "",
       "Print the version.",
       [](O o, V v) { o.version = v.boolean(); }},
      {{"-h", "--usage", "--help"}, "", "",
       "Print the flags of a command.",
       [](O o, V v) { o.help = v.boolean(); }},
      {{"--help-all"}, "", "",
       "Print the rarer flags too, and those of llama-server and mlx-openai-server.",
       [](O o, V v) { o.help = o.help_all = v.boolean(); }},
      {{"--help-names"}, "", "",
       "Print only the names of the commands and flags, one on each line, for a shell's completion.",
       [](O o, V v) { o.help = o.help_names = v.boolean(); }},
    }},
    {"Log", kEveryCommand, {
      {{"--log-file"}, "PATH", "LLAMA_ARG_LOG_FILE",
       "Append the log to this file too.",
       [](O o, V v) { o.log.file = nonempty(v); }},
      {{"--log-jsonl"}, "", "LLAMA_ARG_LOG_JSONL",
       "Write each line of the log as a JSON object with time, level and msg.",
       [](O o, V v) { o.log.json = v.boolean(); }},
    }, /*rare=*/true},
  };
  // clang-format on
}

}  // namespace quoll::flags
