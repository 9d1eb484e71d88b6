#include "cli/model_folder.h"

#include <algorithm>

#include "base/error.h"
#include "hub/cache.h"

namespace quoll {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> folders_in(const fs::path& folder) {
  std::vector<fs::path> folders;
  std::error_code error, ignored;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error))
    if (entry->is_directory(ignored) && !entry->path().filename().string().starts_with('.'))
      folders.push_back(entry->path());
  std::ranges::sort(folders);
  return folders;
}

// A snapshot is called by its repository, and if that has several, by the start of its commit too.
std::string name_below(const std::string& outer_name, const fs::path& folder, bool is_alone) {
  const std::string own = folder.filename().string();
  if (const auto repository = repository_at(fs::absolute(folder).lexically_normal()))
    return is_alone ? *repository : *repository + "@" + own.substr(0, 7);
  return outer_name.empty() ? own : outer_name + "/" + own;
}

// At the top, unrelated models lie side by side, so a projector there counts only beside a single one.
void collect_models(const fs::path& folder, const std::string& name, size_t depth,
                    std::vector<FolderModel>& found) {
  constexpr size_t kDeepest = 3;
  std::vector<RepositoryFile> files = files_in(folder, /*deep=*/false);
  std::erase_if(files,
                [](const RepositoryFile& file) { return file.path.starts_with('.'); });  // macOS's ._ twins
  const std::vector<ModelFiles> models = models_among(files);
  for (const ModelFiles& model : models) {
    FolderModel& entry = found.emplace_back(FolderModel{name, folder / model.entry, {}, model.bytes()});
    if (model.entry.empty()) {
      if (name.empty()) entry.name = name_of_model(fs::canonical(folder));
      continue;
    }
    if (name.empty() || models.size() > 1)
      entry.name = (name.empty() ? "" : name + "/") + model_stem(model.entry);
    const RepositoryFile* projector = select_companion(Companion::kProjector, files, model.entry);
    if (projector != nullptr && (depth > 0 || models.size() == 1)) entry.projector = folder / projector->path;
  }
  if (depth == kDeepest) return;
  const std::vector<fs::path> folders = folders_in(folder);
  for (const fs::path& inner : folders)
    collect_models(inner, name_below(name, inner, folders.size() == 1), depth + 1, found);
}

}  // namespace

std::vector<FolderModel> models_in_folder(const fs::path& root) {
  std::error_code ignored;
  if (!fs::is_directory(root, ignored))
    throw Error(Code::kNotFound, "--models-dir names {}, which is no folder. Check the path.", root.string());
  std::vector<FolderModel> found;
  collect_models(root, "", 0, found);
  return found;
}

std::string name_of_model(const fs::path& given) {
  fs::path path = fs::absolute(given).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  const bool stands_for_folder = path.extension() == ".safetensors" || path.filename() == "config.json";
  return repository_at(stands_for_folder ? path.parent_path() : path).value_or(path.filename().string());
}

uint64_t bytes_of_model(const fs::path& path) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  const fs::path folder = is_folder ? path : fs::absolute(path).parent_path();
  for (const ModelFiles& model : models_among(files_in(folder, /*deep=*/false)))
    if (is_folder || model.entry == path.filename()) return model.bytes();
  return size_on_disk(path).value_or(0);
}

}  // namespace quoll
