#include <spdlog/spdlog.h>

#include <cstdlib>
#include <exception>
#include <new>
#include <string_view>
#include <vector>

#include "base/descriptor_limit.h"
#include "base/error.h"
#include "base/strings.h"
#include "cli/agent/agent.h"
#include "cli/arguments.h"
#include "cli/bench.h"
#include "cli/catalogue.h"
#include "cli/chat/chat.h"
#include "cli/devices.h"
#include "cli/help.h"
#include "cli/log.h"
#include "cli/manage.h"
#include "cli/models.h"
#include "cli/perplexity.h"
#include "cli/plan.h"
#include "cli/ps.h"
#include "cli/show.h"
#include "cli/terminal.h"
#include "engine/cache/expiry.h"
#include "server/server.h"

namespace quoll {
namespace {

void serve(const Options& options) {
  if (!options.ffmpeg_folder.empty())
    ::setenv("PATH",
             (options.ffmpeg_folder + ":" + environment_variable("PATH").value_or("/usr/bin")).c_str(), 1);
  Server server(options.server, options.engine);
  const CacheExpiry expiry(options.engine.cache);  // also while no model is loaded
  server.run(make_catalogue(options));
}

void run(Options options) {
  if (options.help_names) return print(names_text(options.command));
  if (options.help) return print(help_text(options.command, options.help_all));
  if (options.version) return print("quoll " QUOLL_VERSION "\n");
  if (options.list_devices) return print_devices();
  if (options.command != kServe) options.log.timestamps = false;
  options.log.may_drop = options.command == kServe;
  start_log(options.log);
  for (const std::string& note : options.notes) spdlog::info("{}", note);
  for (const std::string& warning : options.warnings) spdlog::warn("{}", warning);
  switch (options.command) {
    case kServe: return serve(options);
    case kChat: std::exit(run_chat(options));
    case kAgent: std::exit(run_agent(std::span(options.arguments).subspan(1)));
    case kBench: return run_bench(options);
    case kPerplexity: return run_perplexity(options);
    case kPlan: return run_plan(options);
    case kCheckGpu: return run_check_gpu(locate_model(options).path, options.engine);
    case kPull: return run_pull(options.source, options.engine.vision.enabled);
    case kList: return run_list(options);
    case kShow: return run_show(options);
    case kRemove: return run_remove(options);
    case kPs: return run_ps(options);
    case kCache: return run_cache(options);
    case kFlags:
      return print(options.help_moving   ? moving_tables()
                   : options.help_manual ? manual_page()
                                         : reference_page());
  }
}

}  // namespace
}  // namespace quoll

int main(int argc, char** argv) {
  using namespace quoll;
  exit_on_signals();
  raise_descriptor_limit();
  start_log({.timestamps = false});
  try {
    run(parse_arguments(std::vector<std::string_view>(argv + 1, argv + argc)));
    return 0;
  } catch (const Error& error) {
    log_fatal(error.what());
    return error.code() == Code::kInvalidInput ? 2 : 1;
  } catch (const std::bad_alloc&) {
    log_fatal("There is not enough memory. Close other programs, or use a smaller model or -c.");
  } catch (const std::exception& error) {
    log_fatal(fmt::format("Quoll failed unexpectedly: {}", error.what()));
  }
  return 1;
}
