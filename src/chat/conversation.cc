#include "chat/conversation.h"

#include <random>
#include <utility>

#include "base/error.h"

namespace quoll {

std::string random_mark() {
  std::random_device random;
  return fmt::format("m{:08x}{:08x}{:08x}{:08x}m", random(), random(), random(), random());
}

const std::string& media_mark() {
  static const std::string kMark = random_mark();
  return kMark;
}

std::string Conversation::attach(Attachment attachment) {
  constexpr size_t kMaxAttachments = 1024;
  if (attachments.size() == kMaxAttachments)
    throw Error(Code::kInvalidInput, "A request may have at most {} images and videos. Send fewer.",
                kMaxAttachments);
  attachments.push_back(std::move(attachment));
  return fmt::format("{0}{1}{0}", media_mark(), attachments.size() - 1);
}

}  // namespace quoll
