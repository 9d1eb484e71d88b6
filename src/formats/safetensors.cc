#include "formats/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/json.h"

namespace quoll {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

[[noreturn]] void reject(const fs::path& path, std::string_view fault) {
  throw Error(Code::kBadFile, "{} is damaged: {}. Download it again.", path.string(), fault);
}

void set_array(Metadata& out, const std::string& key, const Json& array) {
  if (std::ranges::all_of(array, &Json::is_number_integer))
    out.set(key, array.get<std::vector<int64_t>>());
  else if (std::ranges::all_of(array, &Json::is_number))
    out.set(key, array.get<std::vector<double>>());
  else if (std::ranges::all_of(array, &Json::is_string))
    out.set(key, array.get<std::vector<std::string>>());
}

void flatten(const Json& object, const std::string& prefix, Metadata& out) {
  for (const auto& item : object.items()) {
    const std::string key = prefix + item.key();
    const Json& value = item.value();
    if (value.is_object()) flatten(value, key + ".", out);
    if (value.is_array()) set_array(out, key, value);
    if (value.is_string()) out.set(key, value.get<std::string>());
    if (value.is_boolean()) out.set(key, int64_t{value.get<bool>() ? 1 : 0});
    if (value.is_number_integer()) out.set(key, value.get<int64_t>());
    if (value.is_number_float()) out.set(key, value.get<double>());
  }
}

// 0 if the type is unknown. Such a tensor is refused only if the model needs it.
uint64_t element_bytes(std::string_view type) {
  if (type == "I64") return 8;
  if (type == "F32" || type == "U32") return 4;
  if (type == "F16" || type == "BF16") return 2;
  return type == "U8" ? 1 : 0;
}

const Encoding* float_encoding(std::string_view type) {
  for (const Encoding* encoding : {&kF32Encoding, &kF16Encoding, &kBF16Encoding})
    if (encoding->name == type) return encoding;
  return nullptr;
}

bool is_size_list(const Json& entry, const char* key) {
  return entry.contains(key) && entry[key].is_array() &&
         std::ranges::all_of(entry[key], &Json::is_number_unsigned);
}

// Of the JSON, which follows these eight bytes.
uint64_t read_header_length(const File& file) {
  uint64_t bytes = 0;
  if (file.size() >= 8) file.read(0, {reinterpret_cast<uint8_t*>(&bytes), 8});
  if (bytes < 2 || bytes > kMaxHeaderBytes) reject_foreign_file(file, "safetensors");
  require_file_size(file, 8 + bytes);
  return bytes;
}

// Returns the file's size.
uint64_t read_shard(const fs::path& path, TensorTable& tensors) {
  const auto file = std::make_shared<const File>(path);
  const uint64_t header_bytes = read_header_length(*file);
  const uint64_t data_start = 8 + header_bytes;
  std::string text(header_bytes, '\0');
  file->read(8, {reinterpret_cast<uint8_t*>(text.data()), text.size()});
  const Json header = parse_json_file(path, text);

  uint64_t end = 0;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    const Json& entry = item.value();
    const std::string name = printable(item.key());
    if (!is_size_list(entry, "shape") || !is_size_list(entry, "data_offsets") ||
        entry["data_offsets"].size() != 2 || !entry.contains("dtype") || !entry["dtype"].is_string())
      reject(path, fmt::format("tensor {} lacks a valid dtype, shape or data_offsets", name));
    const auto type = entry["dtype"].get<std::string>();
    const auto [first, last] = entry["data_offsets"].get<std::pair<uint64_t, uint64_t>>();
    Tensor tensor{printable(type), float_encoding(type), entry["shape"].get<std::vector<size_t>>(), file,
                  data_start + first};
    const std::optional<uint64_t> count = element_count(tensor.shape);
    const uint64_t each = element_bytes(type);
    if (!count || first > last || last > (uint64_t{1} << 60) || (each > 0 && last - first != *count * each))
      reject(path, fmt::format("the shape of tensor {} does not fit its size", name));
    end = std::max(end, last);
    if (const auto [other, fresh] = tensors.try_emplace(item.key(), std::move(tensor)); !fresh)
      throw Error(Code::kBadFile, "{} and {} both hold tensor {}. Keep only one model's files in the folder.",
                  other->second.file->path().string(), path.string(), name);
  }
  require_file_size(*file, data_start + end);
  return file->size();
}

std::set<fs::path> shards_in_index(const fs::path& index_path) {
  const Json index = parse_json_file(index_path, read_text_file(index_path));
  if (!index.contains("weight_map") || !index["weight_map"].is_object())
    reject(index_path, "it has no weight_map");
  std::set<fs::path> shards;
  for (const Json& name : index["weight_map"]) {
    const fs::path file = name.is_string() ? name.get<std::string>() : "";
    if (file.empty() || file != file.filename()) reject(index_path, "it names a file outside its folder");
    shards.insert(index_path.parent_path() / file);
  }
  return shards;
}

std::set<fs::path> find_shards(const fs::path& folder) {
  std::error_code ignored;
  const auto present = [&](const fs::path& path) { return fs::exists(path, ignored); };
  std::set<fs::path> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with("model") && name.ends_with(".safetensors")) found.insert(entry.path());
  }
  const fs::path index = folder / "model.safetensors.index.json";
  if (present(index)) {
    std::set<fs::path> listed = shards_in_index(index);
    // Some converters copy the source model's index beside their own, differently named shards.
    if (found.empty() || std::ranges::any_of(listed, present)) found = std::move(listed);
  }
  for (const fs::path& shard : found)
    if (!present(shard))
      throw Error(Code::kBadFile, "{} is missing from the model's folder. Download the model again.",
                  shard.string());
  if (found.empty())
    throw Error(Code::kBadFile,
                "{} has a config.json but no model.safetensors or shards of it. Download the model's weights "
                "in safetensors or GGUF form.",
                folder.string());
  return found;
}

}  // namespace

Metadata read_json_settings(const fs::path& path) {
  Metadata settings(path.string());
  flatten(parse_json_file(path, read_text_file(path)), "", settings);
  return settings;
}

void walk_safetensors_header(const File& file, const Arrival& arrive) {
  arrive(8);
  arrive(8 + read_header_length(file));
}

SafetensorsFolder read_safetensors_folder(const fs::path& folder) {
  SafetensorsFolder result{read_json_settings(folder / "config.json")};
  for (const fs::path& shard : find_shards(folder)) result.file_bytes += read_shard(shard, result.tensors);
  return result;
}

}  // namespace quoll
