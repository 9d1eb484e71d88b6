#pragma once

#include <filesystem>
#include <memory>

struct ssl_st;
struct ssl_ctx_st;

namespace quoll {

struct TlsDeleter {
  void operator()(ssl_st* session) const;
  void operator()(ssl_ctx_st* context) const;
};

using TlsSession = std::unique_ptr<ssl_st, TlsDeleter>;

// A server's certificate and private key.
class TlsIdentity {
 public:
  // Both files are PEM, and may be the same file. Throws if they cannot be read or do not match.
  TlsIdentity(const std::filesystem::path& certificate, const std::filesystem::path& key);

  // The server's side of a connection. Its first read does the handshake.
  TlsSession new_session(int descriptor) const;

 private:
  std::unique_ptr<ssl_ctx_st, TlsDeleter> context_;
};

}  // namespace quoll
