#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

namespace quoll {

// An absolute path for one that a user wrote, in which "~" may stand for the home folder.
std::filesystem::path expand_path(const std::string& text);

// $XDG_CACHE_HOME or ~/.cache
std::filesystem::path user_cache_folder();

// Told how much of a file has arrived, and called with an empty path during a wait for the hub. It may throw,
// which ends the transfer and keeps that much.
using TransferHook = std::function<void(const std::string& path, uint64_t done)>;

constexpr const char* kHuggingFace = "https://huggingface.co";

struct HubToken {
  std::string text;    // empty: anonymous
  std::string source;  // the flag, variable or file that gave it
};

// Where the hub and its cache are, and how to talk to it.
struct HubSettings {
  std::string endpoint = kHuggingFace;  // without a final slash
  HubToken token;
  std::filesystem::path cache;
  std::string certificates;                // a bundle to trust in place of the system's
  std::chrono::seconds stall_timeout{30};  // silence for this long ends a transfer
  bool offline = false;
  TransferHook on_transfer;  // may be empty

  // Reads the variables and the stored login that huggingface_hub and llama-server read.
  static HubSettings from_environment();
};

}  // namespace quoll
