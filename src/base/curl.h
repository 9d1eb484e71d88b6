// One GET request through libcurl. A library that includes this links libcurl and defines QUOLL_VERSION.
#pragma once

#include <curl/curl.h>

#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/error.h"

namespace quoll {

class CurlRequest {
 public:
  explicit CurlRequest(const std::string& url) {
    static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (started == CURLE_OK) curl_.reset(curl_easy_init());
    if (!curl_) throw Error(Code::kSystem, "libcurl did not start. Check its installation.");
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_USERAGENT, "quoll/" QUOLL_VERSION);
    set(CURLOPT_NOSIGNAL, 1L);
  }

  // What these throw ends the transfer, and perform() throws it. on_body() returns whether to go on.
  std::function<void(std::string_view line)> on_header = [](std::string_view) {};
  std::function<bool(std::string_view bytes)> on_body;
  std::function<void(size_t announced_bytes)> on_progress = [](size_t) {};

  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  template <class Value>
  Value get(CURLINFO info) const {
    Value value{};
    curl_easy_getinfo(curl_.get(), info, &value);
    return value;
  }

  void add_header(const std::string& line) {
    headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
  }

  CURLcode perform() {
    set(CURLOPT_HTTPHEADER, headers_.get());
    set(CURLOPT_NOPROGRESS, 0L);
    for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA})
      set(option, this);
    set(CURLOPT_HEADERFUNCTION, &take_header);
    set(CURLOPT_WRITEFUNCTION, &take_body);
    set(CURLOPT_XFERINFOFUNCTION, &take_progress);
    const CURLcode result = curl_easy_perform(curl_.get());
    if (thrown_) std::rethrow_exception(thrown_);
    return result;
  }

 private:
  // An exception must not pass through C.
  template <class Step>
  static bool succeeds(void* context, const Step& step) {
    auto& self = *static_cast<CurlRequest*>(context);
    try {
      step(self);
    } catch (...) {
      self.thrown_ = std::current_exception();
    }
    return !self.thrown_;
  }

  static size_t take_header(char* data, size_t /*one*/, size_t size, void* context) {
    return succeeds(context, [&](CurlRequest& self) { self.on_header({data, size}); }) ? size : 0;
  }
  static size_t take_body(char* data, size_t /*one*/, size_t size, void* context) {
    bool goes_on = false;
    succeeds(context, [&](CurlRequest& self) { goes_on = self.on_body({data, size}); });
    return goes_on ? size : 0;
  }
  static int take_progress(void* context, curl_off_t announced, curl_off_t, curl_off_t, curl_off_t) {
    return succeeds(context, [&](CurlRequest& self) { self.on_progress(static_cast<size_t>(announced)); })
               ? 0
               : 1;
  }

  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{nullptr, curl_easy_cleanup};
  std::exception_ptr thrown_;
};

}  // namespace quoll
