// What the fuzz targets share. A target may throw quoll::Error; any other exception is a finding.
#pragma once

#include <filesystem>
#include <string_view>

#include "base/error.h"
#include "formats/checkpoint.h"

namespace quoll::fuzz {

// Each target defines this.
void run(std::string_view input);

// Runs a step that may refuse its input, so that the steps after it still run.
template <class Step>
void attempt(const Step& step) {
  try {
    step();
  } catch (const Error&) {
    // A refusal is a right answer.
  }
}

// Ends the process, which libFuzzer records as a finding, unless `holds`.
void require(bool holds, std::string_view property);

// Takes the input up to its next zero byte.
std::string_view take_part(std::string_view& input);

// A folder of this process's own, removed when it exits.
const std::filesystem::path& scratch();
void write_file(const std::filesystem::path& path, std::string_view bytes);

// Decodes a tensor as loading would, taking its rows to hold `cols` values.
void decode(const Checkpoint& checkpoint, std::string_view name, size_t cols);

}  // namespace quoll::fuzz
