#include "hub/repository.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <iterator>
#include <map>
#include <optional>
#include <tuple>

#include "base/error.h"
#include "base/strings.h"

namespace quoll {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// What a safetensors model needs beside its weights, where the repository has it.
constexpr std::string_view kFolderFiles[] = {"config.json",
                                             "generation_config.json",
                                             "tokenizer.json",
                                             "tokenizer_config.json",
                                             "chat_template.jinja",
                                             "chat_template.json",
                                             "special_tokens_map.json",
                                             "modules.json",
                                             "sentence_bert_config.json",
                                             "config_sentence_transformers.json",
                                             "model.safetensors.index.json"};

bool is_alphanumeric(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; }

bool consists_of(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::all_of(text.begin(), text.end(), [&](char c) {
    return is_alphanumeric(c) || punctuation.find(c) != kNowhere;
  });
}

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// "m-00002-of-00003.gguf" has the stem "m" and is number 2 of 3. Any other file is 1 of 1.
struct Part {
  std::string_view stem;
  size_t number = 1;
  size_t count = 1;
};

Part part_of(std::string_view path) {
  const std::string_view name = path.substr(0, path.rfind('.'));
  const size_t of = name.rfind("-of-");
  const size_t dash = of == kNowhere || of == 0 ? kNowhere : name.rfind('-', of - 1);
  if (dash == kNowhere) return {name};
  const auto number = parse_integer<size_t>(name.substr(dash + 1, of - dash - 1));
  const auto count = parse_integer<size_t>(name.substr(of + 4));
  if (!number || !count) return {name};
  return {name.substr(0, dash), *number, *count};
}

// Each group is one file, or the parts found of one split file.
std::vector<std::vector<RepositoryFile>> group_parts(const std::vector<RepositoryFile>& files,
                                                     bool (*wanted)(std::string_view path)) {
  std::vector<std::vector<RepositoryFile>> groups;
  std::map<std::pair<std::string_view, size_t>, size_t> indexes;
  for (const RepositoryFile& file : files) {
    if (!wanted(file.path)) continue;
    const Part part = part_of(file.path);
    const auto [place, is_new] = indexes.try_emplace({part.stem, part.count}, groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(file);
  }
  return groups;
}

bool is_whole(const std::vector<RepositoryFile>& parts) {
  return parts.size() >= part_of(parts.front().path).count;
}

bool is_gguf_model(std::string_view path) {
  const std::string name = ascii_lowercase(file_name(path));
  if (!name.ends_with(".gguf") || name.find("mmproj") != kNowhere) return false;
  // Only at the start or the end: "Qwen3.6-MTP-Q4_0.gguf" and "m-imatrix-Q4_0.gguf" are whole models.
  for (const std::string_view prefix : {"imatrix", "mtp-", "dflash-", "eagle3-", "dspark"})
    if (name.starts_with(prefix)) return false;
  return !name.ends_with("imatrix.gguf");
}

bool is_safetensors_weights(std::string_view path) {
  // The two prefixes mark the same weights in Mistral's layout, and a LoRA.
  return path.ends_with(".safetensors") && path.find('/') == kNowhere && !path.starts_with("consolidated") &&
         !path.starts_with("adapter");
}

// sentence-transformers numbers the folders of a model's modules: "1_Pooling/config.json".
bool is_module_config(const RepositoryFile& file) {
  const std::string_view path = file.path;
  return parse_integer<unsigned>(path.substr(0, path.find('_'))) && path.ends_with("/config.json") &&
         path.find('/') == path.rfind('/');
}

std::optional<ModelFiles> safetensors_model(const std::vector<RepositoryFile>& files) {
  ModelFiles model;
  for (const std::string_view name : kFolderFiles) {
    const size_t before = model.files.size();
    // Qwen4's repository has its usual tokenizer and template in a folder.
    std::ranges::copy_if(files, std::back_inserter(model.files), [&](const RepositoryFile& file) {
      return file.path == name ||
             (name != "config.json" && file.path == "tokenizer-compat/" + std::string(name));
    });
    if (model.files.size() == before && (name == "config.json" || name == "tokenizer.json"))
      return std::nullopt;
  }
  std::ranges::copy_if(files, std::back_inserter(model.files), is_module_config);
  const auto groups = group_parts(files, is_safetensors_weights);
  if (groups.empty() || !std::all_of(groups.begin(), groups.end(), is_whole)) return std::nullopt;
  for (const auto& parts : groups) model.files.insert(model.files.end(), parts.begin(), parts.end());
  return model;
}

// "Q4_K_M" is in "m-UD-Q4_K_M.gguf"; "Q4_K" is not, and "F16" is not in "m-BF16.gguf".
bool has_quant(std::string_view path, std::string_view quant) {
  const std::string text = ascii_lowercase(path);
  const std::string tag = ascii_lowercase(quant);
  for (size_t at = text.find(tag); at != kNowhere; at = text.find(tag, at + 1)) {
    const char after = text[at + tag.size()];
    if ((after == '.' || after == '-') && (at == 0 || !is_alphanumeric(text[at - 1]))) return true;
  }
  return false;
}

const ModelFiles* with_quant(std::span<const ModelFiles> models, std::string_view quant) {
  for (const ModelFiles& model : models)
    if (has_quant(model.entry, quant)) return &model;
  return nullptr;
}

// The last word of a file's name: "Q4_K_M".
std::string_view quant_of(std::string_view path) {
  const std::string_view stem = file_name(part_of(path).stem);
  return stem.substr(stem.find_last_of("-.") + 1);
}

// 4 for "Q4_K_M", and 16 for "BF16".
int bits_of(std::string_view quant) {
  constexpr std::string_view kDigits = "0123456789";
  quant.remove_prefix(std::min(quant.find_first_of(kDigits), quant.size()));
  return parse_integer<uint8_t>(quant.substr(0, quant.find_first_not_of(kDigits))).value_or(0);
}

}  // namespace

bool is_repository_name(std::string_view text) {
  constexpr size_t kLongestPart = 96;
  const auto is_part = [](std::string_view part) {
    return consists_of(part, "-_.") && part.size() <= kLongestPart && part.front() != '.' &&
           part.front() != '-' && part.back() != '-' && part.find("--") == kNowhere;
  };
  const size_t slash = text.find('/');
  return slash != kNowhere && is_part(text.substr(0, slash)) && is_part(text.substr(slash + 1));
}

std::string shell_quoted(std::string_view text) {
  if (consists_of(text, "-_./:")) return std::string(text);
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

ModelName ModelName::parse(std::string_view text) {
  std::string_view rest = trimmed(text);
  for (const std::string_view address : {"https://huggingface.co/", "huggingface.co/", "hf.co/"})
    if (rest.starts_with(address)) rest.remove_prefix(address.size());
  if (rest.ends_with('/')) rest.remove_suffix(1);

  const size_t colon = rest.find(':');
  ModelName name{.repository = std::string(rest.substr(0, colon))};
  if (colon != kNowhere) name.quant = rest.substr(colon + 1);
  if (!is_repository_name(name.repository) || (colon != kNowhere && !consists_of(name.quant, "-_.")))
    throw Error(Code::kInvalidInput,
                "\"{}\" is not the name of a repository. Write owner/name or owner/name:quant, or use -m for "
                "a file or folder.",
                text);
  if (name.quant == "latest") name.quant.clear();  // llama-server's word for the default
  return name;
}

std::string ModelName::text() const { return quant.empty() ? repository : repository + ":" + quant; }

std::string ModelName::id() const {
  return file.ends_with(".gguf") ? repository + ":" + model_stem(file) : text();
}

std::string ModelName::flags() const {
  return "-hf " + text() + (file.empty() ? "" : " -hff " + shell_quoted(file));
}

uint64_t ModelFiles::bytes() const {
  uint64_t total = 0;
  for (const RepositoryFile& file : files) total += std::min(file.size, UINT64_MAX - total);
  return total;
}

bool is_safe_path(std::string_view path) {
  constexpr size_t kLongestPath = 1000;
  if (path.size() > kLongestPath) return false;
  for (size_t i = 0; i < path.size(); ++i) {
    const auto byte = static_cast<unsigned char>(path[i]);
    const bool is_c1_control = i > 0 && path[i - 1] == '\xC2' && byte < 0xA0;
    if (byte < 0x20 || byte == 0x7F || byte == '\\' || is_c1_control) return false;
  }
  const std::string enclosed = "/" + std::string(path) + "/";
  return enclosed.find("//") == kNowhere && enclosed.find("/./") == kNowhere &&
         enclosed.find("/../") == kNowhere;
}

std::vector<ModelFiles> models_among(std::vector<RepositoryFile> files) {
  std::sort(files.begin(), files.end(), [](const auto& a, const auto& b) { return a.path < b.path; });
  std::vector<ModelFiles> models;
  for (const auto& parts : group_parts(files, is_gguf_model))
    if (is_whole(parts)) models.push_back({parts.front().path, parts});
  if (auto model = safetensors_model(files)) models.push_back(std::move(*model));
  return models;
}

const ModelFiles* select_model(std::span<const ModelFiles> models, const ModelName& name) {
  if (!name.file.empty()) {
    for (const ModelFiles& model : models)
      for (const RepositoryFile& file : model.files)
        if (file.path == name.file) return &model;
    return nullptr;
  }
  if (!name.quant.empty()) return with_quant(models, name.quant);
  for (const std::string_view quant : {"Q4_K_M", "Q4_0"})
    if (const ModelFiles* model = with_quant(models, quant)) return model;
  return models.empty() ? nullptr : &models.front();
}

const RepositoryFile* select_companion(Companion kind, std::span<const RepositoryFile> files,
                                       std::string_view entry) {
  const auto rank = [&](const RepositoryFile& file) {
    const auto shared_folders = std::count(entry.begin(), std::ranges::mismatch(entry, file.path).in1, '/');
    return std::tuple(shared_folders, has_quant(file.path, quant_of(entry)),
                      -std::abs(bits_of(quant_of(file.path)) - bits_of(quant_of(entry))));
  };
  const RepositoryFile* best = nullptr;
  for (const RepositoryFile& file : files) {
    const std::string name = ascii_lowercase(file_name(file.path));
    const bool is_kind =
        kind == Companion::kMtpHead ? name.starts_with("mtp-") : name.find("mmproj") != kNowhere;
    if (is_kind && name.ends_with(".gguf") && (best == nullptr || rank(file) > rank(*best))) best = &file;
  }
  return best;
}

std::string model_stem(std::string_view entry) { return std::string(file_name(part_of(entry).stem)); }

ModelName name_of(const std::string& repository, std::span<const ModelFiles> models,
                  const ModelFiles& model) {
  if (model.entry.empty()) return {.repository = repository, .file = models.size() == 1 ? "" : "config.json"};
  const std::string_view stem = file_name(part_of(model.entry).stem);
  size_t start = stem.find_last_of("-.") + 1;
  if (stem.substr(0, start).ends_with("UD-")) start -= 3;  // Unsloth's mixed quants
  const std::string quant(stem.substr(start));
  if (consists_of(quant, "-_") && with_quant(models, quant) == &model) return {repository, quant};
  return {.repository = repository, .file = model.entry};
}

}  // namespace quoll
