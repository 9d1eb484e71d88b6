// Everything that the command line and its variables can say.
#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cli/log.h"
#include "engine/engine.h"
#include "hub/settings.h"
#include "server/options.h"

namespace quoll {

// Bits, so that a flag can name the commands that take it.
enum Command : unsigned {
  kServe = 1,
  kChat = 2,
  kBench = 4,
  kPull = 8,
  kList = 16,
  kFlags = 32,
  kPlan = 64,
  kPerplexity = 128,
  kCheckGpu = 256,
  kCache = 512,
  kAgent = 1024,
  kPs = 2048,
  kShow = 4096,
  kRemove = 8192
};

struct ModelSource {
  std::string path;
  std::string written_path;             // before "~" and a relative path were resolved
  bool path_may_be_repository = false;  // as the MLX servers take it, if there is no such file
  std::string repository;               // owner/name[:quant]
  std::string file;                     // in the repository
  HubToken token;
  bool offline = false;
  bool uses_stores = true;  // Ollama's and LM Studio's
  TransferHook on_transfer;
  std::shared_ptr<Preview> preview;  // for `plan`, in place of downloads

  bool is_named() const { return !path.empty() || !repository.empty(); }
};

struct SeveralModels {
  std::vector<std::filesystem::path> folders;
  std::vector<std::filesystem::path> presets;
  bool in_config_file = false;       // it lists more than one
  std::optional<size_t> max_loaded;  // 0: no limit
  uint64_t margin = 0;
  bool autoload = true;

  bool are_listed() const { return !folders.empty() || !presets.empty() || in_config_file; }
};

// When a model is loaded and unloaded.
struct Residence {
  bool on_demand = false;
  std::chrono::seconds on_demand_idle{60};
  std::optional<std::chrono::seconds> idle;
};

struct BenchOptions {
  size_t prompt_tokens = 512;
  size_t decode_tokens = 64;
  size_t repetitions = 3;
  std::set<size_t> depths = {0};
};

// An item of -ot.
struct TensorRule {
  std::string source;
  std::string pattern;
  bool is_on_cpu = false;
};

struct GivenFlag {
  std::string name;    // the main one
  std::string source;  // as it was typed, or the variable's name
};

struct PerplexityOptions {
  std::string file;
  size_t chunk_tokens = 512;
  std::optional<size_t> chunks;  // none: all
};

struct Options {
  Command command = kServe;
  std::vector<std::string> arguments;  // as typed, to be read again for each further model
  ModelSource source;
  ModelSource draft_source;  // of this and the next two, only the path or repository
  ModelSource embedding_source, rerank_source;
  EngineOptions engine;
  ServerOptions server;
  SeveralModels models;
  Residence residence;
  BenchOptions bench;
  PerplexityOptions perplexity;
  bool compares = false;
  std::shared_ptr<const Options> reference;  // what the flags after --against say
  std::string system_prompt;
  std::optional<std::string> question;  // for `chat` to answer once
  std::string server_url;               // of a running server, in place of what `server` says
  std::vector<GivenFlag> given;
  LogOptions log;
  std::string ffmpeg_folder;  // searched before PATH
  bool help = false;
  bool help_all = false;
  bool help_names = false;
  bool help_moving = false;
  bool help_manual = false;
  bool list_devices = false;
  bool clear_cache = false;
  std::vector<std::string> operands;  // of show, rm and cache
  bool only_names = false;
  bool show_template = false;
  bool is_agreed = false;  // rm does not ask
  bool version = false;
  std::vector<std::string> notes;     // a log line for each flag that is accepted and has no effect
  std::vector<std::string> warnings;  // and for each that asks for something it does not get

  // These depend on each other; parse_arguments() settles them into `engine`.
  std::string config_file;
  std::optional<size_t> batch_limit;
  std::optional<size_t> min_image_tokens, max_image_tokens;
  std::optional<KvType> key_type, value_type;
  std::optional<KvType> draft_key_type, draft_value_type;
  std::optional<std::vector<std::string>> speculation_types;
  bool default_speculation = false;
  std::optional<std::vector<std::string>> dry_breakers;  // in place of the default ones
  bool escapes = true;                                   // in those and in stop strings
  std::vector<TensorRule> tensor_rules;
};

}  // namespace quoll
