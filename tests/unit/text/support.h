#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <pthread.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>

#include "base/error.h"
#include "base/file.h"

namespace quoll {

using Json = nlohmann::ordered_json;

// A file that tools/record_text.py wrote.
inline Json read_recorded(const std::string& name) {
  return Json::parse(read_text_file(QUOLL_SOURCE_DIR "/tests/data/text/" + name));
}

inline std::string repeated(const std::string& text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

// The message of the Error that `work` must throw.
inline std::string failure_of(Code code, const std::function<void()>& work) {
  try {
    work();
    ADD_FAILURE() << "nothing was thrown";
    return "";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    return error.what();
  }
}

// Runs on the 512 kB that macOS gives a thread. AddressSanitizer's frames are several times larger.
inline void on_a_small_stack(std::function<void()> work) {
  size_t bytes = 512 << 10;
#if defined(__SANITIZE_ADDRESS__)
  bytes *= 8;
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
  bytes *= 8;
#endif
#endif
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, bytes), 0);
  const auto start = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, start, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

// Gives each test an empty folder.
class WithFolder : public testing::Test {
 protected:
  WithFolder() { std::filesystem::create_directories(folder); }
  ~WithFolder() override { std::filesystem::remove_all(folder); }

  std::filesystem::path write(const std::string& name, const std::string& contents) const {
    std::ofstream(folder / name, std::ios::binary) << contents;
    return folder / name;
  }

  const std::filesystem::path folder = testing::TempDir() + "quoll-text-" + std::to_string(getpid());
};

}  // namespace quoll
