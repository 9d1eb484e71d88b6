#include "cli/presets.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/strings.h"

namespace quoll {
namespace {

// A comment starts a line or follows a space, and is not inside quotes: "a;b" is a list of samplers.
std::string_view without_comment(std::string_view line) {
  bool quoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '"') quoted = !quoted;
    const bool starts_word = i == 0 || line[i - 1] == ' ' || line[i - 1] == '\t';
    if (!quoted && starts_word && (line[i] == ';' || line[i] == '#')) return trimmed(line.substr(0, i));
  }
  return trimmed(line);
}

std::string unquoted(std::string_view text) {
  const bool is_quoted =
      text.size() >= 2 && (text.front() == '"' || text.front() == '\'') && text.back() == text.front();
  return std::string(is_quoted ? text.substr(1, text.size() - 2) : text);
}

Preset& section_named(std::string_view name, Presets& presets) {
  if (name == "*") return presets.common;
  const auto known = std::ranges::find(presets.named, name, &Preset::name);
  return known != presets.named.end() ? *known : presets.named.emplace_back(Preset{std::string(name)});
}

void add_setting(Setting setting, Preset& preset) {
  if (setting.key == "version") {
    if (setting.value.text != "1")
      throw Error(Code::kInvalidInput, "{} is {}, and Quoll reads version 1.", setting.value.source,
                  setting.value.text);
  } else if (setting.key == "load-on-startup") {
    preset.load_at_start = setting.value.boolean();
  } else if (setting.key != "stop-timeout" &&
             setting.key != "dedup-cache-models") {  // no model is ever cut short
    preset.settings.insert(preset.settings.begin(), std::move(setting));
  }
}

}  // namespace

Presets read_presets(const std::filesystem::path& path) {
  const std::string text = read_text_file(path, uint64_t{1} << 20);
  if (text.find('\0') != std::string::npos)
    throw Error(Code::kInvalidInput, "{} is not UTF-8 text. Save it as that.", path.string());
  Presets presets;
  Preset* section = &presets.common;
  size_t number = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t end = std::min(rest.find_first_of("\r\n"), rest.size());
    const std::string_view line = without_comment(rest.substr(0, end));
    rest.remove_prefix(std::min(rest.size(), end + (rest.substr(end).starts_with("\r\n") ? 2 : 1)));
    ++number;
    if (line.empty()) continue;
    if (line.starts_with('[') && line.ends_with(']') && !trimmed(line.substr(1, line.size() - 2)).empty()) {
      section = &section_named(trimmed(line.substr(1, line.size() - 2)), presets);
      continue;
    }
    const size_t equals = line.find('=');
    if (equals == std::string_view::npos || equals == 0)
      throw Error(Code::kInvalidInput, "Line {} of {} is neither [name] nor key = value.", number,
                  path.string());
    const std::string key(trimmed(line.substr(0, equals)));
    add_setting({key,
                 {fmt::format("{} on line {} of {}", key, number, path.string()),
                  unquoted(trimmed(line.substr(equals + 1)))}},
                *section);
  }
  return presets;
}

}  // namespace quoll
