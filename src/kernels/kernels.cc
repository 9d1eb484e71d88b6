#include "kernels/kernels.h"

#include <string>

#include "base/error.h"
#include "base/system.h"
#include "kernels/target.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace quoll {

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> sets;
#ifdef __x86_64__
  // These also check that the operating system saves the wide registers. All AVX2 CPUs have F16C.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  if (has_avx512 && __builtin_cpu_supports("avx512vnni")) sets.push_back(&avx512_vnni::kKernels);
  // Older versions of Clang have no name for this one.
  if (unsigned a = 0, b = 0, c = 0, d = 0;
      has_avx2 && __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & 1U << 4) != 0)
    sets.push_back(&avx_vnni::kKernels);
  if (has_avx512) sets.push_back(&avx512::kKernels);
  if (has_avx2) sets.push_back(&avx2::kKernels);
#elif defined(__aarch64__)
  const ArmFeatures features = arm_features();
  if (features.int8_matrices) sets.push_back(&neon_i8mm::kKernels);
  if (features.dot_product) sets.push_back(&neon_dot::kKernels);
  sets.push_back(&neon::kKernels);
#endif
  sets.push_back(&portable::kKernels);
  return sets;
}

const Kernels& select_kernels(std::string_view name) {
  std::string known;
  for (const Kernels* kernels : supported_kernels()) {
    if (name.empty() || kernels->name == name) return *kernels;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", kernels->name);
  }
  throw Error(Code::kInvalidInput, "This CPU has no kernels named '{}'. Choose one of: {}.", name, known);
}

}  // namespace quoll
