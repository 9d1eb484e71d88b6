#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "engine/request.h"

namespace quoll {

struct ServerOptions {
  std::vector<std::string> hosts{"127.0.0.1"};  // names, addresses, or paths that end in .sock
  uint16_t port = 8080;                         // 0: any free one
  std::string alias;                   // the model's name in the API; empty: the name of its file or folder
  bool split_reasoning = true;         // false leaves the thinking block in `content`
  bool stream_tool_arguments = false;  // false holds a call back until it is complete

  bool parse_replies = true;  // false leaves tool calls in `content` too

  bool embeddings = true;
  Pooling pooling = Pooling::kMean;
  int embedding_norm = 2;  // -1: none; 0: the largest value fits an int16; else the p of a p-norm

  bool page = true;
  std::filesystem::path page_folder;  // served in place of the built-in page

  bool share_port = false;
  std::string api_prefix;  // before every route: empty, or "/name"
  std::vector<std::string> api_keys;
  bool keys_share_cache = false;
  std::filesystem::path tls_certificate, tls_key;  // both or neither
  std::vector<std::string>
      allowed_origins;                     // beyond this machine's and editors': origins, "scheme://*" or "*"
  std::vector<std::string> allowed_hosts;  // more names for the Host header, or "*"

  bool metrics = true;
  bool slots = true;
  bool mlx_health = false;  // /health has mlx-openai-server's fields too

  size_t max_body_bytes = size_t{64} << 20;
  size_t max_connections = 512;
  std::chrono::seconds timeout{120};  // for a client that neither sends nor reads; never for our own work
  std::chrono::seconds drain{0};      // the longest that requests are still served after a signal
};

}  // namespace quoll
