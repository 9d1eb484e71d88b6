#pragma once

#include <optional>

#include "media/prepared_image.h"
#include "server/api/fields.h"

namespace quoll {

// The image or video that a part of a message holds, in any API's form. Nothing for a part of another kind.
std::optional<Attachment> read_media_part(const Fields& part);

}  // namespace quoll
