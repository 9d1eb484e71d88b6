#include "chat/effort_levels.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <string_view>

#include "base/error.h"
#include "text/json.h"

namespace quoll {
namespace {

constexpr std::array<std::string_view, 8> kEfforts = {"ultra",  "max", "xhigh",   "high",
                                                      "medium", "low", "minimal", "none"};

}  // namespace

EffortLevels::EffortLevels(const ChatTemplate& chat_template) {
  if (chat_template.source().find("reasoning_effort") == std::string::npos) return;
  const Json question = Json::parse(R"([{"role": "user", "content": "Go on."}])");
  const auto takes = [&](bool thinking, std::string_view effort) {
    try {
      chat_template.render(question, Json(), true,
                           {{"enable_thinking", thinking}, {"reasoning_effort", effort}});
      return true;
    } catch (const Error&) {
      return false;
    }
  };
  for (size_t rank = 0; rank < kEfforts.size(); ++rank)
    if (takes(true, kEfforts[rank])) taken_.push_back(rank);
  says_off_ = takes(false, "off") && !takes(false, "none");
}

void EffortLevels::settle(Json& variables) const {
  if (!variables.value("reasoning_effort", Json()).is_string()) return;
  auto level = variables["reasoning_effort"].get<std::string>();
  if (level == "off") level = "none";
  if (level == "none" && !variables.contains("enable_thinking")) variables["enable_thinking"] = false;
  const auto asked = static_cast<size_t>(std::ranges::find(kEfforts, level) - kEfforts.begin());
  const auto distance = [&](size_t rank) { return std::max(rank, asked) - std::min(rank, asked); };
  if (says_off_ && variables.value("enable_thinking", Json()) == false)
    variables["reasoning_effort"] = "off";
  else if (asked < kEfforts.size() && !taken_.empty())
    variables["reasoning_effort"] = kEfforts[std::ranges::min(taken_, {}, distance)];
}

}  // namespace quoll
