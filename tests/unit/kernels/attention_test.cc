// Attention to a page beside its formula in double precision, on the keys and values before they were stored.
#include <gmock/gmock.h>

#include <cmath>

#include "kernels/targets.h"
#include "support/random_weights.h"

namespace quoll {
namespace {

using enum KvFormat;

// The root mean square of the error that storing leaves, for values spread evenly over [-1, 1].
double rounding_error(KvFormat format) {
  return format == kF32    ? 1e-6
         : format == kF16  ? 2e-4
         : format == kBF16 ? 1.2e-3
         : format == kQ8   ? 2.4e-3
                           : 0.04;
}

class Page {
 public:
  Page(const Kernels& kernels, KvFormat key_format, KvFormat value_format, size_t head_dims,
       bool by_position = false)
      : dims(head_dims),
        kernels_(kernels),
        key_layout_{key_format, dims, by_position},
        value_layout_{value_format, dims, by_position},
        bytes_(key_layout_.bytes() + value_layout_.bytes()) {}

  void store(std::vector<float> new_keys, std::vector<float> new_values) {
    keys = std::move(new_keys);
    values = std::move(new_values);
    for (size_t position = 0; position < keys.size() / dims; ++position) {
      kernels_.store_kv(key_layout_, KvRole::kKeys, &keys[position * dims], bytes_.data(), position);
      kernels_.store_kv(value_layout_, KvRole::kValues, &values[position * dims],
                        &bytes_[key_layout_.bytes()], position);
    }
  }

  void store_random(size_t positions, std::mt19937& random) {
    std::vector<float> new_keys = test::random_floats(positions * dims, 1, random);
    store(std::move(new_keys), test::random_floats(positions * dims, 1, random));
  }

  // For each query its mix, then the highest score and the sum of the weights.
  std::vector<float> attend(std::vector<float> in, const std::vector<size_t>& visible) const {
    std::vector<float> out(visible.size() * (dims + 2));
    std::vector<PageQuery> queries;
    for (size_t i = 0; i < visible.size(); ++i) {
      if (key_layout_.is_quantised()) kernels_.round_query(&in[i * dims], dims);
      queries.push_back({&in[i * dims], visible[i], &out[i * (dims + 2)]});
    }
    kernels_.attend({key_layout_, value_layout_, bytes_.data(), &bytes_[key_layout_.bytes()]}, queries);
    return out;
  }

  // The same for a page that is laid out by position. Each query sees the first `visible`, listed backwards.
  std::vector<float> attend_rows(const std::vector<float>& in, size_t visible) const {
    std::vector<float> out(in.size() / dims * (dims + 2));
    std::vector<PageQuery> queries;
    for (size_t i = 0; i < in.size() / dims; ++i) queries.push_back({&in[i * dims], 0, &out[i * (dims + 2)]});
    std::vector<const uint8_t*> key_rows, value_rows;
    for (size_t position = visible; position-- > 0;) {
      key_rows.push_back(&bytes_[position * key_layout_.row_bytes()]);
      value_rows.push_back(&bytes_[key_layout_.bytes() + position * value_layout_.row_bytes()]);
    }
    kernels_.attend_rows({key_layout_, value_layout_, key_rows, value_rows}, queries);
    return out;
  }

  // The root mean square of the mix's error. The logarithm of the sum of the weights must be within `bound`.
  double error_of(const float* query, size_t visible, const float* out, double bound) const {
    double total = 0, squares = 0;
    std::vector<double> mixed(dims);
    for (size_t p = 0; p < visible; ++p) {
      double score = 0;
      for (size_t d = 0; d < dims; ++d) score += double{query[d]} * keys[p * dims + d];
      total += std::exp(score);
      for (size_t d = 0; d < dims; ++d) mixed[d] += std::exp(score) * values[p * dims + d];
    }
    EXPECT_NEAR(out[dims] + std::log(out[dims + 1]), std::log(total), bound);
    for (size_t d = 0; d < dims; ++d) squares += std::pow(out[d] / out[dims + 1] - mixed[d] / total, 2);
    return std::sqrt(squares / static_cast<double>(dims));
  }

  size_t dims;
  std::vector<float> keys, values;

 private:
  const Kernels& kernels_;
  KvLayout key_layout_, value_layout_;
  std::vector<uint8_t> bytes_;
};

class Attend : public TargetTest {
 protected:
  std::mt19937 random{3};
};

TEST_P(Attend, FollowsItsFormulaForEveryPairOfTypes) {
  const std::vector<size_t> visible = {1, 2, 15, 17, 40, 41};
  for (const KvFormat keys : {kF32, kF16, kBF16, kQ8, kQ4}) {
    for (const KvFormat values : {kF32, kF16, kBF16, kQ8, kQ4}) {
      Page page(kernels, keys, values, keys == values ? 304 : 48);
      page.store_random(41, random);
      const std::vector<float> in = test::random_floats(visible.size() * page.dims,
                                                        3 / std::sqrt(static_cast<float>(page.dims)), random);
      const std::vector<float> out = page.attend(in, visible);
      for (size_t i = 0; i < visible.size(); ++i)
        ASSERT_LT(page.error_of(&in[i * page.dims], visible[i], &out[i * (page.dims + 2)],
                                7 * rounding_error(keys)),
                  1.3 * rounding_error(values) + (i > 0 ? 2 * rounding_error(keys) : 0))
            << "formats " << int(keys) << " and " << int(values) << ", " << visible[i] << " positions";
    }
  }
}

TEST_P(Attend, ListedRowsFollowTheFormulaForEveryPairOfTypes) {
  constexpr size_t kQueries = 11;
  for (const KvFormat keys : {kF32, kF16, kBF16, kQ8, kQ4}) {
    for (const KvFormat values : {kF32, kF16, kBF16, kQ8, kQ4}) {
      Page page(kernels, keys, values, keys == values ? 256 : 48, /*by_position=*/true);
      page.store_random(kKvPositions, random);
      const std::vector<float> in =
          test::random_floats(kQueries * page.dims, 3 / std::sqrt(static_cast<float>(page.dims)), random);
      for (const size_t visible : {1, 17, 256}) {
        const std::vector<float> out = page.attend_rows(in, visible);
        for (const size_t i : {size_t{0}, size_t{7}, kQueries - 1})
          ASSERT_LT(
              page.error_of(&in[i * page.dims], visible, &out[i * (page.dims + 2)], 7 * rounding_error(keys)),
              1.3 * rounding_error(values) + 2 * rounding_error(keys))
              << "formats " << int(keys) << " and " << int(values) << ", " << visible << " positions";
        const std::vector<float> alone =
            page.attend_rows({&in[(kQueries - 1) * page.dims], in.data() + in.size()}, visible);
        ASSERT_TRUE(std::equal(alone.rbegin(), alone.rend(), out.rbegin()));
      }
    }
  }
}

TEST_P(Attend, IgnoresOtherQueriesAndWhatThePageHeldBefore) {
  std::vector<size_t> visible;
  for (size_t count = 1; count <= 60; count += 2) visible.push_back(count);
  for (const KvFormat format : {kF16, kQ8, kQ4}) {
    Page used(kernels, format, format, 32);
    used.store_random(70, random);
    used.store_random(60, random);
    const std::vector<float> in = test::random_floats(visible.size() * 32, 1, random);
    const std::vector<float> together = used.attend(in, visible);
    for (size_t i = 0; i < visible.size(); i += 4) {
      Page fresh(kernels, format, format, 32);
      const size_t floats = visible[i] * 32;
      fresh.store({used.keys.data(), used.keys.data() + floats},
                  {used.values.data(), used.values.data() + floats});
      ASSERT_THAT(fresh.attend({&in[i * 32], &in[i * 32] + 32}, {visible[i]}),
                  testing::ElementsAreArray(&together[i * 34], 34));
    }
  }
}

TEST_P(Attend, DoesNotOverflowWhenEveryTermIsAtItsLargest) {
  for (const KvFormat format : {kQ8, kQ4}) {
    Page page(kernels, format, format, 288);
    page.store(std::vector<float>(kKvPositions * 288, -1), std::vector<float>(kKvPositions * 288, 1));
    const std::vector<float> in(288, 0.01F);
    EXPECT_LT(page.error_of(in.data(), kKvPositions, page.attend(in, {kKvPositions}).data(), 1e-4), 1e-4);
  }
}

TEST_P(Attend, KeepsManySmallWeightsBesideALargeOne) {
  Page page(kernels, kF32, kQ8, 16);
  std::vector<float> keys(kKvPositions * 16), values(kKvPositions * 16, 1);
  keys[0] = 6.5F;  // each of the others weighs 1/665 of the first, and together they are 28 % of the whole
  std::fill_n(values.begin(), 16, -1.0F);
  page.store(keys, values);
  const std::vector<float> in(16, 1);
  EXPECT_LT(page.error_of(in.data(), kKvPositions, page.attend(in, {kKvPositions}).data(), 1e-5), 4e-3);
}

TEST_P(Attend, RotationSpreadsAnOutlierAndUndoesItself) {
  for (const auto& [dims, block] : {std::pair<size_t, size_t>{256, 256}, {96, 32}, {16, 16}}) {
    std::vector<float> spike(dims);
    spike[5] = std::sqrt(static_cast<float>(block));
    kernels.hadamard(spike.data(), dims);
    for (size_t i = 0; i < dims; ++i) ASSERT_NEAR(std::abs(spike[i]), i < block ? 1 : 0, 1e-6);

    const std::vector<float> values = test::random_floats(dims, 1, random);
    std::vector<float> twice = values;
    for (int i = 0; i < 2; ++i) kernels.hadamard(twice.data(), dims);
    EXPECT_THAT(twice, testing::Pointwise(testing::FloatNear(1e-5F), values));
  }
}

INSTANTIATE_TEST_SUITE_P(On, Attend, testing::ValuesIn(all_targets()));

}  // namespace
}  // namespace quoll
