#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace quoll {

// Where the hub and its cache are, and how to talk to it.
struct HubSettings {
  std::string endpoint = "https://huggingface.co";  // without a final slash
  std::string token;                                // empty: anonymous
  std::filesystem::path cache;
  std::string certificates;                // a bundle to trust in place of the system's
  std::chrono::seconds stall_timeout{30};  // silence for this long ends a transfer
  bool offline = false;

  // Reads the variables and the stored login that huggingface_hub and llama-server read.
  static HubSettings from_environment();
};

}  // namespace quoll
