#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "base/memory.h"
#include "base/units.h"
#include "kernels/kernels.h"

namespace quoll {

// Rows of floats, with room for the 8-bit copy that quantised weights are multiplied with.
class Activations {
 public:
  Activations(size_t rows, size_t cols)
      : cols_(cols),
        // An odd number of cache lines, so that a column does not fall into one set of the cache.
        stride_((ceil_div(cols, kTileRows) | 1) * kTileRows),
        groups_(cols % kGroupCols == 0 ? cols / kGroupCols : 0),
        values_(rows * stride_ * sizeof(float), Memory::Pages::kHuge),
        codes_(rows * groups_ * sizeof(Q8Group), Memory::Pages::kHuge),
        paired_(rows * groups_ * sizeof(PairedGroup), Memory::Pages::kHuge) {}

  size_t cols() const { return cols_; }
  float* row(size_t index) const { return values_.data<float>() + index * stride_; }

  // The first rows, laid end to end.
  void copy_from(std::span<const float> in) const {
    for (size_t i = 0; i < in.size() / cols_; ++i) std::copy_n(&in[i * cols_], cols_, row(i));
  }
  void copy_to(std::span<float> out) const {
    for (size_t i = 0; i < out.size() / cols_; ++i) std::copy_n(row(i), cols_, &out[i * cols_]);
  }

  Operand operand(size_t index, float* out, float weight = 1) const {
    return {row(index), codes_.data<Q8Group>() + index * groups_,
            paired_.data<PairedGroup>() + index * groups_, out, weight};
  }

  // Brings the 8-bit copy of some columns up to date. No quantised matrix has a width that is not
  // a multiple of 32, so such rows have no copy.
  void quantize(const Kernels& kernels, size_t index, size_t first_col, size_t count) const {
    if (groups_ == 0) return;
    const size_t group = index * groups_ + first_col / kGroupCols;
    kernels.quantize(row(index) + first_col, count, codes_.data<Q8Group>() + group);
    if (kernels.quantize_paired != nullptr)
      kernels.quantize_paired(row(index) + first_col, count, paired_.data<PairedGroup>() + group);
  }

 private:
  size_t cols_, stride_, groups_;
  Memory values_, codes_, paired_;
};

}  // namespace quoll
