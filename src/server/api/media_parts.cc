#include "server/api/media_parts.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace quoll {

std::optional<Attachment> read_media_part(const Fields& part) {
  const std::string type = part.string("type").value_or("text");
  const bool is_video = type == "video_url" || type == "input_video" || type == "video";
  if (!is_video && type != "image_url" && type != "input_image" && type != "image") return std::nullopt;

  // The address is under one of these keys, or in an object there.
  const char* usual = type == "image" ? "source" : is_video ? "video_url" : "image_url";
  for (const char* key : {usual, type.c_str(), "url", "data"}) {
    const Json* value = part.find(key);
    if (value == nullptr) continue;
    if (value->is_string()) return Attachment{is_video, value->get<std::string>(), part.name_of(key)};
    const Fields source(*value, part.name_of(key));
    for (const char* inner : {"url", "data"})
      if (auto address = source.string(inner))
        return Attachment{is_video, std::move(*address), part.name_of(key)};
  }
  throw Error(Code::kInvalidInput,
              "\"{}\" must hold the {} itself, in base64, or its address. Quoll stores no files to refer to.",
              part.name_of(usual), is_video ? "video" : "image");
}

}  // namespace quoll
