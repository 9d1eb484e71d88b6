#include "server/http/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <new>

#include "base/error.h"
#include "base/file.h"

namespace quoll {
namespace {

const char* first_failure() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  return reason != nullptr ? reason : "OpenSSL gives no reason";
}

}  // namespace

void TlsDeleter::operator()(SSL* session) const { SSL_free(session); }
void TlsDeleter::operator()(SSL_CTX* context) const { SSL_CTX_free(context); }

TlsIdentity::TlsIdentity(const std::filesystem::path& certificate, const std::filesystem::path& key)
    : context_(SSL_CTX_new(TLS_server_method())) {
  const File must_be_readable[] = {File(certificate), File(key)};
  SSL_CTX* context = context_.get();
  if (context == nullptr) throw Error(Code::kSystem, "Cannot start TLS: {}.", first_failure());
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  // OpenSSL would ask on the terminal, and a service would hang there.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });

  ERR_clear_error();
  if (SSL_CTX_use_certificate_chain_file(context, certificate.c_str()) != 1)
    throw Error(Code::kInvalidInput, "Cannot use the certificate {}: {}. Give --ssl-cert-file a PEM file.",
                certificate.string(), first_failure());
  if (SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1)
    throw Error(
        Code::kInvalidInput,
        "Cannot use the key {}: {}. Give --ssl-key-file the certificate's own key, in PEM and with no "
        "passphrase.",
        key.string(), first_failure());
}

TlsSession TlsIdentity::new_session(int descriptor) const {
  TlsSession session(SSL_new(context_.get()));
  if (!session || SSL_set_fd(session.get(), descriptor) != 1) throw std::bad_alloc();
  SSL_set_accept_state(session.get());
  return session;
}

}  // namespace quoll
