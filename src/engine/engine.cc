#include "engine/engine.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "base/units.h"
#include "chat/chat_format.h"
#include "engine/cache/checkpoints.h"
#include "engine/cache/disk_cache.h"
#include "engine/cache/expiry.h"
#include "engine/cache/prompt_cache.h"
#include "engine/channel.h"
#include "engine/conversation_size.h"
#include "engine/grammar_pool.h"
#include "engine/job.h"
#include "engine/scheduler.h"
#include "engine/speculation/model_drafter.h"
#include "engine/speculation/mtp_drafter.h"
#include "engine/speculation/speculator.h"
#include "engine/startup/loading.h"
#include "engine/startup/request_defaults.h"
#include "engine/startup/setup.h"
#include "engine/vision/vision.h"
#include "sampling/published_sampling.h"
#include "text/tokenizer.h"

namespace quoll {
namespace {

// Stop strings are searched on the thread that every request shares.
constexpr size_t kMaxStopStrings = 256;
constexpr size_t kMaxStopBytes = 1024;

// The whole vocabulary's log-probabilities take 20 MB of JSON for each token, so a request for more
// than a few alternatives must also limit its length.
constexpr size_t kFewLogprobs = 100;
constexpr size_t kMaxLogprobs = size_t{1} << 23;

// Of a file's text and its tokens, for each token of the context, which bounds them.
constexpr size_t kBytesForDocument = 12;

bool caches_on_disk(const CacheOptions& options) { return !options.folder.empty() && options.disk_bytes > 0; }

// The disk cache knows weights by their digests, unless most of them would have to be read only for that.
std::vector<std::weak_ptr<const File>> watch_files(const Setup& setup) {
  const bool reads_all = setup.plan.streamed_bytes == 0 && setup.config.ngrams.tables.empty();
  std::vector<std::weak_ptr<const File>> files;
  for (const auto& file : setup.files()) {
    if (caches_on_disk(setup.options.cache) && reads_all) file->start_digest();
    files.push_back(file);
  }
  return files;
}

std::unique_ptr<DiskCache> open_disk_cache(const Setup& setup, const Model& model) {
  const CacheOptions& options = setup.options.cache;
  if (!caches_on_disk(options)) return nullptr;
  try {
    auto disk = std::make_unique<DiskCache>(
        options.folder, options.disk_bytes,
        model_key(setup.checkpoint, model, setup.drafter.mtp_head(setup.checkpoint)));
    spdlog::info("Prompts are also cached in {}, up to {}.", options.folder.string(),
                 format_bytes(options.disk_bytes));
    return disk;
  } catch (const Error& error) {
    spdlog::warn("Prompts are cached in memory only. {} See --cache-dir and --cache-disk.", error.what());
    return nullptr;
  }
}

// A draft model's snapshots go to the model's folder on disk, if that is in use.
std::unique_ptr<Drafter> make_drafter(const Setup& setup, const PromptCache& cache) {
  if (cache.model().has_mtp()) return std::make_unique<MtpDrafter>(cache.model());
  if (setup.drafter.kind != DraftSource::Kind::kModel) return nullptr;
  auto model =
      std::make_unique<Model>(*setup.drafter.bound, make_cpu_backend(setup.cpu), setup.draft_model_options());
  CacheStatus status;
  cache.report_disk(status);
  std::unique_ptr<DiskCache> disk;
  if (status.disk_limit > 0)
    disk = std::make_unique<DiskCache>(setup.options.cache.folder, status.disk_limit,
                                       model_key(*setup.drafter.apart, *model));
  const MemoryPlan& plan = setup.plan;
  return std::make_unique<ModelDrafter>(
      std::move(model), CacheLimits{.bytes = plan.draft_bytes, .tokens = plan.snapshot_tokens},
      std::move(disk));
}

std::unique_ptr<Speculator> make_speculator(const Setup& setup, const PromptCache& cache,
                                            const ReplyRules& rules) {
  const SpeculationOptions& options = setup.options.speculation;
  if (setup.draft_room().each == 0) return nullptr;
  spdlog::info("Speculating with {}.", setup.drafter.describe(options));
  return std::make_unique<Speculator>(options, make_drafter(setup, cache), rules, setup.options.parallel);
}

std::unique_ptr<Vision> load_vision(const Setup& setup) {
  if (!setup.vision) return nullptr;
  const auto load = [&](const std::string& device) {
    auto vision = std::make_unique<Vision>(*setup.vision, device, setup.cpu, setup.plan.context);
    spdlog::info("Images take {} to {} tokens, and are encoded on {}.", setup.vision->media.min_tokens,
                 setup.vision->media.max_tokens, device.empty() ? "the CPU" : device);
    return vision;
  };
  if (!setup.plan.gpu || setup.plan.gpu->vision_bytes == 0) return load("");
  try {
    return load(setup.plan.gpu->device.name);
  } catch (const std::exception& error) {
    throw GpuVisionFailure(Code::kSystem, "The vision tower cannot start on {}. {}",
                           setup.plan.gpu->device.name, error.what());
  }
}

void check(const Request& request, size_t vocabulary, size_t context) {
  if (request.prompt.empty())
    throw Error(Code::kInvalidInput, "The prompt is empty. Send at least one token.");
  if (request.prompt.size() >= context + (request.pooling ? 1 : 0))
    throw ContextFull(request.prompt.size(), context);
  for (const Token token : request.prompt)
    if (token < 0 || static_cast<size_t>(token) >= vocabulary)
      throw Error(Code::kInvalidInput,
                  "The prompt holds the token {}, but this model's ids run from 0 to {}.", token,
                  vocabulary - 1);

  const auto too_long = [](const std::string& stop) { return stop.size() > kMaxStopBytes; };
  if (request.stop.size() > kMaxStopStrings ||
      std::any_of(request.stop.begin(), request.stop.end(), too_long))
    throw Error(Code::kInvalidInput, "A request may have at most {} stop strings of {} bytes each.",
                kMaxStopStrings, kMaxStopBytes);

  const size_t alternatives = std::min(request.logprobs.value_or(0), vocabulary);
  const size_t longest = std::min(request.max_tokens.value_or(context), context - request.prompt.size()) +
                         (request.scores_prompt ? request.prompt.size() : 0);
  if (alternatives > kFewLogprobs && alternatives * longest > kMaxLogprobs)
    throw Error(Code::kInvalidInput,
                "With {} log-probabilities for each token, a reply may have at most {} tokens, any echo "
                "included. Set "
                "max_tokens, or ask for fewer.",
                alternatives, kMaxLogprobs / alternatives);
}

}  // namespace

Generation::Generation(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {}

Generation::~Generation() {
  if (channel_) channel_->cancel();
}

Update Generation::next() {
  for (;;)
    if (std::optional<Update> update = next(std::chrono::hours(1))) return std::move(*update);
}

std::optional<Update> Generation::next(std::chrono::milliseconds timeout) {
  return channel_->receive(timeout);
}

Usage Generation::usage() const { return channel_->usage(); }

bool Generation::has_ended() const { return channel_->has_ended(); }

// In the order of construction: whatever is quick to check comes before the weights.
struct Engine::Parts {
  Parts(const Setup& setup, const MemoryPlan& plan, const EngineOptions& options)
      : path(setup.checkpoint.path()),
        parallel(options.parallel),
        memory(plan),
        configuration(setup.configuration()),
        request_memory(std::make_shared<RequestMemory>(plan.submitted_bytes)),
        preparing(plan.preparing_bytes),
        grammars(preparing, request_memory),
        rules(Tokenizer(setup.checkpoint), setup.config.vocabulary, plan.context),
        format(
            setup.checkpoint, rules.tokenizer,
            {options.chat_template, options.chat_template_kwargs, options.thinking, options.system_message},
            std::make_unique<DocumentReader>(options.vision.media, plan.context, preparing)),
        sampling(published_sampling(setup.checkpoint, setup.config, options.sampling)),
        defaults(default_request(options, sampling.general, rules.tokenizer, setup.config.vocabulary)),
        files(watch_files(setup)),
        vision(load_vision(setup)),
        model(load_model(setup)),
        expiry(options.cache),
        cache(*model,
              {.bytes = plan.context_bytes + plan.cache_bytes - plan.draft_bytes,
               .tokens = plan.snapshot_tokens},
              open_disk_cache(setup, *model)),
        speculator(make_speculator(setup, cache, rules)),
        scheduler(std::bind_front(&Model::forward, model.get()), cache,
                  {.parallel = parallel,
                   .max_queue = options.max_queue,
                   .max_rows = options.model.max_rows,
                   .pages = plan.pages,
                   .shares_pages = !plan.gpu,
                   .max_queued_tokens = plan.queued_tokens},
                  speculator.get(), vision ? &vision->encoder : nullptr, setup.cpu.pool) {}

  const std::filesystem::path path;
  const size_t parallel;
  const MemoryPlan memory;
  const Configuration configuration;
  const std::shared_ptr<RequestMemory> request_memory;
  Budget preparing;
  GrammarPool grammars;
  const ReplyRules rules;
  const ChatFormat format;
  const SamplingByMode sampling;
  const Request defaults;
  const std::vector<std::weak_ptr<const File>> files;  // only those that are still being read stay open
  const std::unique_ptr<Vision> vision;
  const std::unique_ptr<Model> model;
  const CacheExpiry expiry;  // a model may have a folder of its own
  PromptCache cache;
  const std::unique_ptr<Speculator> speculator;
  Scheduler scheduler;
};

Engine::Engine(const std::filesystem::path& path, const EngineOptions& options) {
  const auto start = [&](const EngineOptions& asked) {
    const Setup setup(path, asked);
    for (const std::string& line : setup.plan.summary()) spdlog::info("{}", line);
    if (setup.plan.kv_type.keys == KvType::kQ4)
      spdlog::warn(
          "Keys as q4_0 cost accuracy: with them SmolLM2 changes 3 of 20 tool calls. Prefer -ctk q8_0; -ctv "
          "q4_0 beside it costs little.");
    parts_ = std::make_unique<Parts>(setup, setup.plan, setup.options);
    require_unchanged_files(setup);
  };
  for (EngineOptions asked = options; !parts_;) {
    try {
      start(asked);
      continue;
    } catch (const GpuVisionFailure& failure) {
      asked.gpu.notes.push_back({fmt::format("Images are encoded on the CPU. {}", failure.what()), true});
      asked.vision.on_gpu = false;
    } catch (const GpuDraftFailure& failure) {
      asked.gpu.notes.push_back({fmt::format("Going on without speculation. {}", failure.what()), true});
      asked.speculation = {.drafts = {}, .lookups = {}};
      asked.model.rolls_back = false;
    } catch (const GpuFailure& failure) {
      const GpuNote note = GpuNote::cpu_alone(failure.what());
      asked = options;
      asked.gpu.notes = {note};
      asked.gpu.device = "none";
    }
    spdlog::warn("{}", asked.gpu.notes.back().text);
  }
  keep_heap_small();
}

MemoryPlan Engine::plan(const std::filesystem::path& path, const EngineOptions& options) {
  return Setup(path, options).plan;
}

Engine::~Engine() = default;

const std::filesystem::path& Engine::path() const { return parts_->path; }
const Config& Engine::config() const { return parts_->model->config(); }
const ModelCosts& Engine::costs() const { return parts_->model->costs(); }
const Tokenizer& Engine::tokenizer() const { return parts_->rules.tokenizer; }
const std::string& Engine::chat_template() const { return parts_->format.source(); }
size_t Engine::context() const { return parts_->rules.context; }
size_t Engine::parallel() const { return parts_->parallel; }
bool Engine::has_vision() const { return parts_->vision != nullptr; }
const MemoryPlan& Engine::memory() const { return parts_->memory; }
const Configuration& Engine::configuration() const { return parts_->configuration; }
EngineStatus Engine::status() const { return parts_->scheduler.status(); }

bool Engine::is_outdated() const {
  return std::ranges::any_of(parts_->files, [](const std::weak_ptr<const File>& watched) {
    const std::shared_ptr<const File> file = watched.lock();
    return file != nullptr && file->has_changed();
  });
}

ChatPrompt Engine::render(const Conversation& conversation, const CancellationCheck& check_cancelled) const {
  const ConversationSize size(conversation);
  if (size.rendering_bytes > parts_->preparing.largest()) {
    if (size.tokens >= context()) throw ContextFull(size.tokens, context());
    throw Error(Code::kInvalidInput,
                "The conversation would take {} of memory to render, and the limit is {}. Send less.",
                format_bytes(size.rendering_bytes), format_bytes(parts_->preparing.largest()));
  }
  const size_t bytes = size.rendering_bytes + size.documents * kBytesForDocument * context();
  const BudgetShare room(parts_->preparing, std::min(bytes, parts_->preparing.largest()), check_cancelled);
  return parts_->format.render(conversation, has_vision() ? &parts_->vision->reader : nullptr,
                               check_cancelled);
}

Request Engine::new_request(std::vector<Token> prompt) const {
  Request request = parts_->defaults;
  request.prompt = std::move(prompt);
  return request;
}

Sampling Engine::chat_sampling(bool thinking, bool with_tools) const {
  return parts_->sampling.for_chat(thinking, with_tools);
}

Request Engine::chat(const ChatRequest& chat, const CancellationCheck& check_cancelled) const {
  if (has_vision()) parts_->vision->reader.refuse_too_many(chat.conversation.attachments);
  ChatPrompt prompt = render(chat.conversation, check_cancelled);
  if (prompt.tokens.size() >= context()) throw ContextFull(prompt.tokens.size(), context());
  const bool has_tools = !chat.tools.empty();
  Request request = new_request(std::move(prompt.tokens));
  request.images = std::move(prompt.images);
  request.cache_scope = chat.conversation.cache_scope;
  request.sampling = chat_sampling(prompt.in_reasoning, has_tools);
  request.chat = chat.reply_format(prompt);
  request.forbids_calls = has_tools && !chat.may_call();
  if (chat.thinking_budget) request.reasoning.budget = chat.thinking_budget;
  CompiledFormat format = compile([&] { return chat.grammar().value_or(CompiledFormat()); }, check_cancelled);
  if (format.grammar) constrain(request, std::move(format));
  request.warnings.insert(request.warnings.end(), prompt.warnings.begin(), prompt.warnings.end());
  return request;
}

CompiledFormat Engine::compile(const std::function<CompiledFormat()>& compiler,
                               const CancellationCheck& check_cancelled) const {
  return parts_->grammars.compile(compiler, check_cancelled);
}

// Every row's hidden state may be needed, and no later prompt would start from it.
Request Engine::new_embedding(std::vector<Token> text, Pooling pooling) {
  return {.prompt = std::move(text), .max_tokens = 0, .cache_prompt = false, .pooling = pooling};
}

void Engine::validate(const Request& request) const {
  check(request, config().vocabulary, context());
  check_sampling(request.sampling, config().vocabulary);
}

Generation Engine::submit(Request request) {
  validate(request);
  auto channel = std::make_shared<Channel>(parts_->request_memory, request);
  CheckpointPositions checkpoints = find_checkpoints(request.prompt, tokenizer());
  parts_->scheduler.submit(Job(std::move(request), channel, parts_->rules), std::move(checkpoints));
  return Generation(std::move(channel));
}

}  // namespace quoll
