#include "cli/catalogue.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/error.h"
#include "cli/arguments.h"
#include "cli/launch.h"
#include "cli/model_folder.h"
#include "cli/models.h"
#include "cli/presets.h"
#include "formats/checkpoint.h"
#include "hub/hub.h"
#include "model/config.h"
#include "model/vision_weights.h"

namespace quoll {
namespace {

namespace fs = std::filesystem;

bool is_same_model(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

// False if the file is not a model that Quoll runs.
bool inspect(ModelEntry& entry, const Options& options, const fs::path& projector) {
  try {
    const Checkpoint checkpoint(entry.path);
    read_config(checkpoint);
    const VisionOptions& vision = options.engine.vision;
    entry.has_vision =
        vision.enabled && (!vision.path.empty() || !projector.empty() || has_vision_tower(checkpoint));
    return true;
  } catch (const Error&) {
    return false;
  }
}

// With no path in `model`, it is found as the options say when it is first loaded.
ModelEntry entry_for(std::string id, const char* source, const Options& options, const LocatedModel& model) {
  const Residence& residence = options.residence;
  return {
      .id = std::move(id),
      .source = source,
      .path = model.path,
      .idle_limit = residence.on_demand ? residence.idle.value_or(residence.on_demand_idle) : residence.idle,
      .prepare = [options, model](const TransferHook& hook) {
        Options own = options;
        own.source.on_transfer = hook;
        const LocatedModel found = model.path.empty() ? locate_model(own) : model;
        return ModelRecipe{found.path, with_companions(own, found), own.server};
      }};
}

ModelEntry default_entry(const Options& options) {
  const LocatedModel model = locate_model(options);
  const std::string& alias = options.server.alias;
  ModelEntry entry = entry_for(!alias.empty()        ? alias
                               : !model.name.empty() ? model.name
                                                     : name_of_model(model.path),
                               "flags", options, model);
  entry.bytes = bytes_of_model(model.path);
  entry.is_default = true;
  entry.load_at_start = !options.residence.on_demand;
  if (!entry.load_at_start) {
    read_config(Checkpoint(model.path));  // a wrong path shows now, and not with the first request
    inspect(entry, options, {});
  }
  return entry;
}

// One scan of the folder, the cache and the presets. Of two models with one name, the earlier stays.
class Scan {
 public:
  Scan(const Options& base, const std::optional<ModelEntry>& first) : base_(base) {
    if (first) entries_.push_back(*first);
    if (base.models.in_config_file) add_config_file();
    if (!base.models.presets.empty()) presets_ = read_presets(base.models.presets);
    options_of_model(base_, presets_.common.settings);  // its faults show even where there is no model
    for (const Preset& preset : presets_.named)
      if (const Options options = options_for(preset.name); options.source.is_named())
        add_named(preset.name, options);
    if (!base.models.folder.empty()) add_folder();
    if (!base.models.in_config_file || !base.models.folder.empty()) add_cache();
    for (const Preset& preset : presets_.named) add_if_missing(preset);
  }

  std::vector<ModelEntry> take() { return std::move(entries_); }

 private:
  bool has(const std::string& id) const {
    return std::ranges::find(entries_, id, &ModelEntry::id) != entries_.end();
  }

  const Preset& preset_for(const std::string& id) const {
    const auto preset = std::ranges::find(presets_.named, id, &Preset::name);
    return preset == presets_.named.end() ? presets_.common : *preset;
  }

  Options options_for(const std::string& id) const {
    std::vector<Setting> settings = preset_for(id).settings;
    settings.insert(settings.end(), presets_.common.settings.begin(), presets_.common.settings.end());
    return options_of_model(base_, settings);
  }

  void add(ModelEntry entry) {
    if (has(entry.id)) return;
    entry.load_at_start |=
        preset_for(entry.id).load_at_start.value_or(presets_.common.load_at_start.value_or(false));
    entries_.push_back(std::move(entry));
  }

  void add_named(const std::string& id, const Options& options, bool load_at_start = false) {
    ModelEntry entry = entry_for(id, "preset", options, {});
    entry.load_at_start = load_at_start;
    Options at_hand = options;
    at_hand.source.offline = true;
    try {
      const LocatedModel model = locate_model(at_hand);
      entry.path = model.path;
      entry.bytes = bytes_of_model(model.path);
      inspect(entry, options,
              model.name.empty() ? fs::path() : find_companion(Companion::kProjector, model.path));
    } catch (const Error&) {
      // Loading it will download it, or say what is wrong.
    }
    add(std::move(entry));
  }

  void add_config_file() {
    for (const std::vector<Setting>& settings : read_launch_file(base_.config_file).models) {
      const Options options = options_of_model(base_, settings);
      if (!options.source.is_named())
        throw Error(Code::kInvalidInput, "A model in {} has no model_path. Add one.", base_.config_file);
      const std::string id = options.server.alias.empty() ? options.source.repository : options.server.alias;
      if (has(id))
        throw Error(Code::kInvalidInput, "Two models in {} are called {}. Give each a served_model_name.",
                    base_.config_file, id);
      add_named(id, options, !options.residence.on_demand);
    }
  }

  // A file that Quoll cannot run is listed, so that its owner learns why on loading it.
  void add_folder() {
    for (const FolderModel& model : models_in_folder(base_.models.folder)) {
      Options options = options_for(model.name);
      if (options.engine.vision.path.empty()) options.engine.vision.path = model.projector;
      ModelEntry entry = entry_for(model.name, "folder", options, {model.path});
      entry.bytes = model.bytes;
      inspect(entry, options, {});
      add(std::move(entry));
    }
  }

  // Other programs keep models of every kind there.
  void add_cache() {
    for (const CachedModel& model : cached_models(hub_settings(base_.source).cache)) {
      if (!entries_.empty() && entries_.front().is_default &&
          is_same_model(entries_.front().path, model.path))
        continue;
      const ModelName& name = model.name;
      const std::string id =
          name.file.ends_with(".gguf") ? name.repository + ":" + model_stem(name.file) : name.text();
      Options options = options_for(id);
      options.source.offline = true;
      ModelEntry entry = entry_for(id, "cache", options, {model.path, name.text()});
      entry.bytes = model.bytes;
      entry.cached_as = name;
      if (inspect(entry, options, find_companion(Companion::kProjector, model.path))) add(std::move(entry));
    }
  }

  void add_if_missing(const Preset& preset) {
    if (has(preset.name)) return;
    if (!is_repository_name(preset.name.substr(0, preset.name.find(':'))))
      return spdlog::warn(
          "[{}] in {} is the name of no model, and has neither `model` nor `hf-repo`. It is left out.",
          preset.name, base_.models.presets.string());
    Options options = options_for(preset.name);
    options.source.repository = preset.name;
    add_named(preset.name, options);
  }

  const Options& base_;
  Presets presets_;
  std::vector<ModelEntry> entries_;
};

}  // namespace

Catalogue make_catalogue(const Options& options) {
  const SeveralModels& several = options.models;
  std::optional<ModelEntry> first;
  if (options.source.is_named() || !several.are_listed()) first = default_entry(options);
  const size_t max_loaded = several.max_loaded.value_or(several.in_config_file ? 0 : Catalogue().max_loaded);
  const bool is_managed = several.are_listed() || !options.source.is_named();
  return {.scan = [=] { return is_managed ? Scan(options, first).take() : std::vector{*first}; },
          .is_managed = is_managed,
          .autoload = several.autoload || !is_managed,
          .max_loaded = max_loaded == 0 ? SIZE_MAX : max_loaded,
          .margin = several.margin,
          .hub = hub_settings(options.source)};
}

}  // namespace quoll
