#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "kernels/kernels.h"

namespace quoll {

namespace emulated_avx512 {
extern const Kernels kKernels;
}

namespace emulated_avx_vnni {
extern const Kernels kKernels;
}

struct Target {
  std::string name;
  const Kernels* kernels;
};

inline void PrintTo(const Target& target, std::ostream* out) { *out << target.name; }

// The kernels that this CPU runs, and on x86 the emulations of AVX-512 and AVX-VNNI.
inline std::vector<Target> all_targets() {
  std::vector<Target> targets;
  for (const Kernels* kernels : supported_kernels()) {
    targets.push_back({std::string(kernels->name), kernels});
#ifdef __x86_64__
    if (kernels->name != "avx2") continue;
    targets.push_back({"emulated-avx512", &emulated_avx512::kKernels});
    targets.push_back({"emulated-avx-vnni", &emulated_avx_vnni::kKernels});
#endif
  }
  return targets;
}

class TargetTest : public testing::TestWithParam<Target> {
 protected:
  const Kernels& kernels = *GetParam().kernels;
};

}  // namespace quoll
