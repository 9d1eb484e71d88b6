// From the flags that name a model to its files, and the commands that manage the cache.
#pragma once

#include <filesystem>
#include <string>

#include "cli/options.h"

namespace quoll {

struct LocatedModel {
  std::filesystem::path path;
  std::string name;  // owner/name[:quant]; empty for a local path
};

// Downloads the model if need be, and chooses one if none is named.
LocatedModel locate_model(ModelSource source);

// The engine's options, with the path of the drafter that the flags ask for, which is downloaded if need be.
EngineOptions with_drafter(const Options& options, const LocatedModel& model);

void run_pull(const ModelSource& source);
void run_list();

}  // namespace quoll
