// How many files and sockets the process may have open.
#pragma once

#include <cstddef>

namespace quoll {

size_t descriptor_limit();

// As far as Quoll has use for, if the system allows. A shell on macOS starts programs with only 256.
void raise_descriptor_limit();

}  // namespace quoll
