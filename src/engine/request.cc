#include "engine/request.h"

#include <spdlog/spdlog.h>

namespace quoll {

void constrain(Request& request, CompiledFormat format) {
  for (const std::string& warning : format.warnings) spdlog::warn("{}", warning);
  request.grammar = std::move(format.grammar);
  request.warnings = std::move(format.warnings);
}

}  // namespace quoll
