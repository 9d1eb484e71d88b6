#include <arpa/inet.h>
#include <curl/curl.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <exception>
#include <memory>

#include "base/bytes.h"
#include "base/error.h"
#include "base/strings.h"
#include "base/units.h"
#include "media/source.h"

namespace quoll {
namespace {

constexpr long kFetchSeconds = 30, kMaxMediaRedirects = 5;

struct Network {
  uint32_t first;
  int prefix_bits;
};

// IANA's special-purpose blocks, multicast and the reserved rest.
constexpr Network kSpecialNetworks[] = {
    {0x00000000, 8},  {0x0A000000, 8},  {0x64400000, 10}, {0x7F000000, 8},  {0xA9FE0000, 16},
    {0xAC100000, 12}, {0xC0000000, 24}, {0xC0000200, 24}, {0xC0586300, 24}, {0xC0A80000, 16},
    {0xC6120000, 15}, {0xC6336400, 24}, {0xCB007100, 24}, {0xE0000000, 3}};

bool is_public_ipv4(uint32_t address) {
  return std::ranges::none_of(kSpecialNetworks, [&](const Network& network) {
    return (address ^ network.first) >> (32 - network.prefix_bits) == 0;
  });
}

bool is_public_ipv6(const in6_addr& address) {
  const auto word = [&](size_t index) { return ntohl(load_bytes<uint32_t>(address.s6_addr + 4 * index)); };
  const bool is_mapped = word(0) == 0 && word(1) == 0 && word(2) == 0xFFFF;
  const bool is_nat64 = word(0) == 0x0064FF9B && word(1) == 0 && word(2) == 0;
  if (is_mapped || is_nat64) return is_public_ipv4(word(3));
  const bool tunnels =
      word(0) >> 16 == 0x2002 || word(0) >> 9 == 0x20010000 >> 9;  // 6to4; Teredo and its kin
  return word(0) >> 29 == 1 && !tunnels && word(0) != 0x20010DB8;
}

class Fetch {
 public:
  Fetch(bool private_hosts, size_t max_bytes, const CancellationCheck& check)
      : private_hosts_(private_hosts), max_bytes_(max_bytes), check_(check) {
    static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (started == CURLE_OK) curl_.reset(curl_easy_init());
    if (!curl_)
      throw Error(Code::kSystem, "cannot be fetched, as libcurl did not start. Check its installation.");
  }

  std::string get(const std::string& url) {
    configure(url);
    const CURLcode result = curl_easy_perform(curl_.get());
    if (thrown_) std::rethrow_exception(thrown_);
    if (result == CURLE_OK) return std::move(body_);
    if (refused_ && result == CURLE_COULDNT_CONNECT)
      throw Error(Code::kInvalidInput,
                  "is on this machine or a private network. Send it as a data: address, or restart with "
                  "--media-private-hosts.");
    long status = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    throw Error(Code::kInvalidInput,
                "cannot be fetched: {}. Check its address, or send it as a data: address.",
                result == CURLE_HTTP_RETURNED_ERROR ? fmt::format("the host answered {}", status)
                                                    : curl_easy_strerror(result));
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  void configure(const std::string& url) {
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_USERAGENT, "quoll/" QUOLL_VERSION);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_FAILONERROR, 1L);
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, kMaxMediaRedirects);
    set(CURLOPT_TIMEOUT, kFetchSeconds);
#if LIBCURL_VERSION_NUM >= 0x075500
    set(CURLOPT_PROTOCOLS_STR, "http,https");
#else
    set(CURLOPT_PROTOCOLS, long{CURLPROTO_HTTP | CURLPROTO_HTTPS});
#endif
    if (!private_hosts_) set(CURLOPT_PROXY, "");  // a proxy would connect to an address that we never see
    set(CURLOPT_OPENSOCKETFUNCTION, &Fetch::on_connect);
    set(CURLOPT_OPENSOCKETDATA, this);
    set(CURLOPT_WRITEFUNCTION, &Fetch::on_body);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_NOPROGRESS, 0L);
    set(CURLOPT_XFERINFOFUNCTION, &Fetch::on_progress);
    set(CURLOPT_XFERINFODATA, this);
  }

  // An exception must not pass through C.
  template <class Step>
  bool succeeds(const Step& step) {
    try {
      step();
    } catch (...) {
      thrown_ = std::current_exception();
    }
    return !thrown_;
  }

  void require_room(size_t bytes) const {
    if (bytes > max_bytes_)
      throw Error(Code::kInvalidInput, "is larger than {}, which is the limit. Send a smaller one.",
                  format_bytes(max_bytes_));
  }

  static curl_socket_t on_connect(void* context, curlsocktype /*purpose*/, curl_sockaddr* to) {
    auto& self = *static_cast<Fetch*>(context);
    if (self.private_hosts_ || is_public_address(to->addr))
      return ::socket(to->family, to->socktype, to->protocol);
    self.refused_ = true;
    return CURL_SOCKET_BAD;
  }

  static size_t on_body(char* data, size_t /*one*/, size_t size, void* context) {
    auto& self = *static_cast<Fetch*>(context);
    const bool is_taken = self.succeeds([&] {
      self.require_room(self.body_.size() + size);
      self.body_.append(data, size);
    });
    return is_taken ? size : 0;
  }

  static int on_progress(void* context, curl_off_t announced, curl_off_t, curl_off_t, curl_off_t) {
    auto& self = *static_cast<Fetch*>(context);
    const bool goes_on = self.succeeds([&] {
      self.require_room(static_cast<size_t>(announced));
      if (self.check_) self.check_();
    });
    return goes_on ? 0 : 1;
  }

  const bool private_hosts_;
  const size_t max_bytes_;
  const CancellationCheck& check_;
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{nullptr, curl_easy_cleanup};
  std::string body_;
  bool refused_ = false;
  std::exception_ptr thrown_;
};

}  // namespace

bool is_public_address(const sockaddr& address) {
  if (address.sa_family == AF_INET)
    return is_public_ipv4(ntohl(load_bytes<sockaddr_in>(&address).sin_addr.s_addr));
  return address.sa_family == AF_INET6 && is_public_ipv6(load_bytes<sockaddr_in6>(&address).sin6_addr);
}

std::string fetch_from_web(const std::string& url, bool private_hosts, size_t max_bytes,
                           const CancellationCheck& check) {
  return Fetch(private_hosts, max_bytes, check).get(url);
}

}  // namespace quoll
