// The flags of llama-server that are not Quoll's own too.
#include <algorithm>

#include "cli/flags/foreign.h"
#include "cli/flags/groups.h"

namespace quoll::flags {
namespace {

constexpr auto kLlama = ForeignGroup::Of::kLlamaServer;

// clang-format off
FlagGroup models() {
  ForeignGroup group(kLlama, "llama-server: models");
  group.honour({"-cl --cache-list", ""}, "The same as `quoll list`.",
               [](O o, V v) { if (v.boolean()) o.command = kList; });
  group.refuse("Quoll downloads only from a Hugging Face hub, with -hf",
               {"-mu --model-url URL", "-mmu --mmproj-url URL", "-dr --docker-repo NAME"});
  group.refuse("Quoll runs the weights as they are, so merge the change into the model",
               {"--lora PATH", "--lora-scaled LIST", "--control-vector PATH", "--control-vector-scaled LIST"});
  group.refuse("Quoll takes a model's settings from its files", {"--override-kv LIST"});
  group.ignore("a model has one name, and no tags", {"--tags LIST"});
  group.ignore("Quoll checks the weights and reads them into memory in a layout of its own",
               {"-lm --load-mode MODE", "--mmap", "--mlock", {"-dio -ndio --direct-io", "LLAMA_ARG_DIO"},
                "-nr --repack", "--check-tensors", "--no-host"});
  group.ignore("Quoll needs no warm-up run", {"--warmup"});
  return group.take();
}

FlagGroup hardware() {
  ForeignGroup group(kLlama, "llama-server: hardware");
  group.ignore("Quoll uses one GPU of this machine, which --device names",
               {"-sm --split-mode MODE", "-ts --tensor-split LIST", "-mg --main-gpu N", "--rpc LIST"});
  group.ignore("Quoll places its work by --fit, -ngl and --n-cpu-moe",
               {"-ot --override-tensor LIST", "-kvo -nkvo --kv-offload", "--op-offload", "-bs --backend-sampling"});
  group.ignore("prompts and replies share the threads of --threads", {"-tb --threads-batch N"});
  group.ignore("the system places Quoll's threads, so use taskset, nice or numactl",
               {"-C --cpu-mask MASK", "-Cr --cpu-range RANGE", "--cpu-strict N", "--prio N", "--numa MODE",
                "-Cb --cpu-mask-batch MASK", "-Crb --cpu-range-batch RANGE", "--cpu-strict-batch N", "--prio-batch N"});
  group.ignore("idle threads spin briefly and then sleep", {"--poll N", "--poll-batch N"});
  return group.take();
}

FlagGroup contexts() {
  ForeignGroup group(kLlama, "llama-server: contexts and caches");
  group.honour("--rope-freq-scale X", "The inverse of --rope-scale.", [](O o, V v) {
    if (number(v, 0, 1) > 0) o.engine.model.rope.factor = 1 / number(v, 0.001, 1);
  });
  constexpr std::string_view kYarn = "Quoll takes YaRN's finer settings from the model's files";
  group.refuse(kYarn, {"--yarn-ext-factor X", "--yarn-attn-factor X", "--yarn-beta-slow X"}, {"-1", "1"});
  group.refuse(kYarn, {"--yarn-beta-fast X"}, {"-1", "32"});
  group.refuse("Quoll never drops part of a conversation, and tells the client when it is too long",
               {"--context-shift"});
  group.ignore("Quoll never drops part of a conversation", {"--keep TOKENS"});
  group.ignore("Quoll has one way to compute attention", {"-fa --flash-attn [MODE]", "--swa-full"});
  group.ignore("requests always share one batch and one pool of context",
               {"-kvu -no-kvu --kv-unified", "--kv-unified-per-slot [TOKENS]", "-cb -nocb --cont-batching",
                "-dt --defrag-thold X"});
  group.ignore("the prompt cache places, shares and saves its checkpoints by itself",
               {"--cache-idle-slots", "-ctxcp --swa-checkpoints --ctx-checkpoints N",
                {"-cms --checkpoint-min-step TOKENS", "LLAMA_ARG_CHECKPOINT_MIN_SPACING_NT"},
                {"-cpent --checkpoint-every-n-tokens TOKENS", "LLAMA_ARG_CHECKPOINT_EVERY_NT"},
                "--cache-reuse TOKENS", "-sps --slot-prompt-similarity X", "--slot-save-path PATH"});
  return group.take();
}

FlagGroup speculation() {
  ForeignGroup group(kLlama, "llama-server: speculation");
  group.ignore("a draft model runs on the CPU, with the model's threads",
               {"-ngld --spec-draft-ngl --gpu-layers-draft --n-gpu-layers-draft N",
                "-devd --device-draft --spec-draft-device LIST", "-td --threads-draft --spec-draft-threads N"});
  return group.take();
}

FlagGroup serving() {
  ForeignGroup group(kLlama, "llama-server: routes and log");
  group.honour("--skip-chat-parsing", "Return thinking and tool calls as content, as the model wrote them.",
               [](O o, V v) { o.server.parse_replies = !v.boolean(); });
  group.honour("--prefill-assistant", "A final assistant message is always continued, so the --no- form is refused.",
               [](O, V v) { if (!v.boolean()) refuse_flag(v, "Quoll continues a final assistant message, unless the request sets continue_final_message to false"); });
  group.ignore("each connection has a thread", {"--threads-http N"});
  group.ignore("a silent stream gets an empty event every few seconds", {"--sse-ping-interval SECONDS"});
  group.alias("--ui", "--webui");
  group.ignore("the web page keeps its settings in the browser",
               {"--webui-config --ui-config JSON", "--webui-config-file --ui-config-file PATH", "--webui-mcp-proxy --ui-mcp-proxy"});
  group.ignore("Quoll runs no tools itself, and passes each call to the client",
               {"--tools LIST", "--agent", "--mcp-servers-config PATH"});
  group.ignore("/props can be read and not written", {{"--props", "LLAMA_ARG_ENDPOINT_PROPS"}});
  group.ignore("the routes for reranking answer 501", {"--rerank --reranking"});
  group.honour("-lv --verbosity --log-verbosity N", "Log 0 or 1: errors, 2: warnings, 3: requests, more: details.",
               [](O o, V v) { o.log.level = static_cast<LogLevel>(std::clamp<int64_t>(integer(v, 0, INT32_MAX), 1, 4)); });
  group.honour("--log-disable", "Log only an error that ends the program.",
               [](O o, V v) { if (v.boolean()) o.log.level = LogLevel::kNothing; });
  group.honour("--log-timestamps", "Start each line of the log with the time. On by default.",
               [](O o, V v) { o.log.timestamps = v.boolean(); });
  group.alias({"--log-verbose", ""}, "--verbose");
  group.ignore("the log is plain text", {"--log-colors [MODE]", "--log-prefix"});
  group.ignore("replies always carry their timings", {"--perf"});
  return group.take();
}
// clang-format on

}  // namespace

Groups llama_server_flags() { return {models(), hardware(), contexts(), speculation(), serving()}; }

}  // namespace quoll::flags
