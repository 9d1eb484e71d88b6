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
  group.refuse("Quoll downloads only from a Hugging Face hub. Use -hf, or download the file and give it with -m or --mmproj",
               {"-mu --model-url URL", "-mmu --mmproj-url URL", "-dr --docker-repo NAME"});
  group.refuse("Quoll finds the parts of a split model by their names. Link them into one folder, and give the first with -m",
               {"--ple --shard LIST"});
  group.refuse("Quoll does not run that model. Name a Qwen3.5 or Qwen3.6 with -hf, which fills in code, sees and embeds too",
               {{"--embd-gemma-default", ""}, {"--fim-qwen-1.5b-default", ""}, {"--fim-qwen-3b-default", ""},
                {"--fim-qwen-7b-default", ""}, {"--fim-qwen-30b-default", ""}, {"--fim-qwen-7b-spec", ""},
                {"--fim-qwen-14b-spec", ""}, {"--gpt-oss-20b-default", ""}, {"--gpt-oss-120b-default", ""},
                {"--vision-gemma-4b-default", ""}, {"--vision-gemma-12b-default", ""}});
  group.refuse("Quoll runs the weights as they are. Merge the adapter into the model, as llama-export-lora does",
               {"--lora PATH", "--lora-scaled LIST"});
  group.refuse("Quoll runs the weights as they are. Steer the model with a system message or --logit-bias",
               {"--control-vector PATH", "--control-vector-scaled LIST"});
  group.ignore("there is no adapter or control vector to apply",
               {"--lora-init-without-apply", "--control-vector-layer-range START END"});
  group.ignore("models have no tags", {"--tags LIST"});
  group.ignore("an n-gram table always stays in its file, and its rows are read as they are needed",
               {"-lzm --lazy-mode MODE"});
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
               {"-ncffn --n-cpu-ffn N", "--moe-cache-cpu-share X", "-kvo -nkvo --kv-offload", "--op-offload", "-bs --backend-sampling"});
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
  constexpr std::string_view kYarn = "Quoll derives it from the scale, as the model's makers do. Set --rope-scaling yarn and --rope-scale";
  constexpr std::string_view kBeta = "Quoll takes it from the model's files. Set ARCHITECTURE.rope.scaling.yarn_beta_fast or _slow with --override-kv";
  group.refuse(kYarn, {"--yarn-ext-factor X", "--yarn-attn-factor X"}, {"-1", "1"});
  group.refuse(kBeta, {"--yarn-beta-slow X"}, {"-1", "1"});
  group.refuse(kBeta, {"--yarn-beta-fast X"}, {"-1", "32"});
  group.ignore("Quoll never drops part of a conversation, and tells the client when it is too long",
               {"--context-shift", "--keep TOKENS"});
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
                "-devd --device-draft --spec-draft-device LIST", "-td --threads-draft --spec-draft-threads N",
                "-tbd --threads-batch-draft --spec-draft-threads-batch N",
                "-Cd --cpu-mask-draft --spec-draft-cpu-mask MASK", "-Crd --cpu-range-draft --spec-draft-cpu-range RANGE",
                "--cpu-strict-draft --spec-draft-cpu-strict N", "--prio-draft --spec-draft-prio N",
                "--poll-draft --spec-draft-poll N", "-Cbd --cpu-mask-batch-draft --spec-draft-cpu-mask-batch MASK",
                "--cpu-strict-batch-draft --spec-draft-cpu-strict-batch N", "--prio-batch-draft --spec-draft-prio-batch N",
                "--poll-batch-draft --spec-draft-poll-batch N",
                "-otd --override-tensor-draft --spec-draft-override-tensor LIST", "-cmoed --cpu-moe-draft --spec-draft-cpu-moe",
                "-ncmoed --n-cpu-moe-draft --spec-draft-ncmoe --spec-draft-n-cpu-moe N", "--spec-draft-backend-sampling"});
  group.ignore("the memory plan sizes a draft model's batch and context", {"--spec-draft-n-ubatch TOKENS", "-cd --ctx-size-draft TOKENS"});
  group.ignore("a draft has no branches", {"--draft-p-split --spec-draft-p-split X"});
  group.ignore("every ngram- type is one lookup in the request's own text, which --spec-ngram-mod-n-match, -n-min and -n-max tune",
               {"--spec-ngram-simple-size-n TOKENS", "--spec-ngram-simple-size-m TOKENS", "--spec-ngram-simple-min-hits N",
                "--spec-ngram-map-k-size-n TOKENS", "--spec-ngram-map-k-size-m TOKENS", "--spec-ngram-map-k-min-hits N",
                "--spec-ngram-map-k4v-size-n TOKENS", "--spec-ngram-map-k4v-size-m TOKENS", "--spec-ngram-map-k4v-min-hits N",
                "-lcs --lookup-cache-static PATH", "-lcd --lookup-cache-dynamic PATH"});
  group.refuse("Quoll accepts only drafts that the model agrees with. To time drafts of one length, give --no-spec-adaptive",
               {"--spec-synth-len X", "--spec-synth-rates LIST"});
  group.refuse("llama-server has retired it. Use --spec-draft-n-max", {{"--draft-n TOKENS", ""}});
  group.refuse("llama-server has retired it. Use --spec-draft-n-min", {{"--draft-n-min TOKENS", ""}});
  group.refuse("llama-server has retired it. Use --spec-ngram-mod-n-match",
               {{"--spec-ngram-size-n TOKENS", ""}, {"--spec-ngram-min-hits N", ""}});
  group.refuse("llama-server has retired it. Use --spec-ngram-mod-n-max", {{"--spec-ngram-size-m TOKENS", ""}});
  return group.take();
}

FlagGroup media() {
  ForeignGroup group(kLlama, "llama-server: images and video");
  group.honour({"-mmdev --mmproj-device NAME", "MTMD_BACKEND_DEVICE"}, "none encodes images on the CPU, and any other name on the GPU of --device.",
               [](O o, V v) { const std::string name = ascii_lowercase(nonempty(v)); o.engine.vision.on_gpu = name != "none" && name != "cpu"; });
  group.alias("--media-allow-private-urls", "--media-private-hosts");
  group.honour("--video-ffmpeg-dir PATH", "A folder to search for ffmpeg and ffprobe before PATH.",
               [](O o, V v) { o.ffmpeg_folder = existing_folder(v); });
  group.ignore("each image is encoded by itself", {"--mtmd-batch-max-tokens TOKENS"});
  group.refuse("Quoll gives the time before each pair of frames, as the model was trained. --video-fps sets how often that is",
               {"--video-timestamp-interval N"});
  return group.take();
}

FlagGroup replies() {
  ForeignGroup group(kLlama, "llama-server: replies");
  group.honour("--skip-chat-parsing", "Return thinking and tool calls as content, as the model wrote them.",
               [](O o, V v) { o.server.parse_replies = !v.boolean(); });
  group.honour("--prefill-assistant", "Continue a final assistant message. On by default; with the --no- form it is a whole turn.",
               [](O o, V v) { o.server.prefill_assistant = v.boolean(); });
  group.refuse("Quoll leaves control tokens out of a reply's text. Ask /completion for return_tokens, and pass them to /detokenize",
               {"-sp --special"});
  group.refuse("Quoll puts the prefix first, as the model was trained. Send any other layout to /completion",
               {"--spm-infill"});
  return group.take();
}

FlagGroup serving() {
  ForeignGroup group(kLlama, "llama-server: routes and log");
  group.ignore("each connection has a thread", {"--threads-http N"});
  group.honour("--cors-methods LIST", "The methods that pages may use. Default: GET, POST, DELETE.",
               [](O o, V v) { o.server.cors_methods = nonempty(v); });
  group.honour("--cors-headers LIST", "The headers that they may send. Default: *.",
               [](O o, V v) { o.server.cors_headers = nonempty(v); });
  group.honour("--cors-credentials", "Let them send cookies, as a proxy may want. Off by default.",
               [](O o, V v) { o.server.cors_credentials = v.boolean(); });
  group.refuse("Quoll opens no tunnel. Use ssh -L, or --host 0.0.0.0 with --api-key", {"--connect"});
  group.ignore("it belongs to --connect", {"--connect-code CODE"});
  group.alias("--ui", "--webui");
  group.ignore("the web page keeps its settings in the browser",
               {"--webui-config --ui-config JSON", "--webui-config-file --ui-config-file PATH", "--webui-mcp-proxy --ui-mcp-proxy",
                "--ui-mcp-proxy-allow-private-urls"});
  group.ignore("Quoll runs no tools itself, and passes each call to the client",
               {"--tools LIST", "--tools-runtime NAME", "--allow-unauthenticated-tools", "-ag -no-ag --agent",
                "--mcp-servers-config PATH", "--mcp-servers-json JSON"});
  group.ignore("/props can be read and not written", {{"--props", "LLAMA_ARG_ENDPOINT_PROPS"}});
  group.ignore("the routes for reranking are on whenever a reranker is listed", {"--rerank --reranking"});
  group.ignore("the routes for audio answer 501", {"--tts-lang NAME", "--tts-voice NAME"});
  group.honour("-lv --verbosity --log-verbosity N", "Log 0 or 1: errors, 2: warnings, 3: requests, more: details.",
               [](O o, V v) { o.log.level = static_cast<LogLevel>(std::clamp<int64_t>(integer(v, 0, INT32_MAX), 1, 4)); });
  group.honour("--log-disable", "Log only an error that ends the program.",
               [](O o, V v) { if (v.boolean()) o.log.level = LogLevel::kNothing; });
  group.honour("--log-timestamps", "Start each line of the log with the time. On by default.",
               [](O o, V v) { o.log.timestamps = v.boolean(); });
  group.alias({"--log-verbose", ""}, "--verbose");
  group.ignore("the log is plain text", {"--log-colors [MODE]", "--log-prefix"});
  group.ignore("Quoll logs no prompts, and /apply-template shows one", {"--log-prompts-dir PATH", "--verbose-prompt"});
  group.refuse("Quoll has a file for that. Source share/bash-completion/completions/quoll, which is installed with it",
               {{"--completion-bash", ""}});
  group.ignore("replies always carry their timings", {"--perf"});
  return group.take();
}
// clang-format on

}  // namespace

Groups llama_server_flags() {
  return {models(), hardware(), contexts(), speculation(), media(), replies(), serving()};
}

}  // namespace quoll::flags
