#pragma once

#include <cstdint>
#include <filesystem>

namespace quoll {

struct MachineMemory {
  uint64_t total = 0;          // RAM, or the container's limit if that is lower
  uint64_t available = 0;      // of that, what other programs leave to this one
  bool in_container = false;   // the container is what limits `available`
  uint64_t idle = UINT64_MAX;  // RAM less what other programs and the system hold right now
};

MachineMemory machine_memory();

// Where other programs' use is not known: they get a quarter, or 4 GiB if that is less.
MachineMemory usual_memory(uint64_t ram);

// Of a Linux system with `ram` bytes, whose /proc and /sys lie under `root`.
MachineMemory linux_memory(const std::filesystem::path& root, uint64_t ram);

}  // namespace quoll
