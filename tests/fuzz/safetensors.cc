// The input is config.json, the index of shards (or nothing), a safetensors header and the data after it,
// with a zero byte between each. With no header, the last part is the whole file.
#include "model/config.h"
#include "support.h"

namespace quoll::fuzz {

void run(std::string_view input) {
  write_file(scratch() / "config.json", take_part(input));
  const auto index_path = scratch() / "model.safetensors.index.json";
  if (const std::string_view index = take_part(input); index.empty())
    std::filesystem::remove(index_path);
  else
    write_file(index_path, index);
  const std::string_view header = take_part(input);
  const uint64_t length = header.size();
  const std::string_view prefix(reinterpret_cast<const char*>(&length), header.empty() ? 0 : sizeof length);
  write_file(scratch() / "model.safetensors", std::string(prefix).append(header).append(input));

  const Checkpoint checkpoint(scratch());
  attempt([&] { read_config(checkpoint); });
  for (const size_t cols : {32, 64, 128}) attempt([&] { decode(checkpoint, "lm_head.weight", cols); });
}

}  // namespace quoll::fuzz
