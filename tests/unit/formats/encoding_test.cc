// tools/record_quant_blocks.py recorded these blocks, and what the gguf and mlx packages make of them.
#include "formats/encoding.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>

#include "formats/gguf_types.h"
#include "formats/mlx_types.h"

namespace quoll {
namespace {

std::vector<uint8_t> from_hex(const std::string& text) {
  std::vector<uint8_t> bytes;
  for (size_t i = 0; i + 1 < text.size(); i += 2)
    bytes.push_back(static_cast<uint8_t>(std::stoi(text.substr(i, 2), nullptr, 16)));
  return bytes;
}

// "gguf:ID:NAME" or "mlx:MODE:BITS:GROUP:SCALES"
Encoding encoding_named(std::string name) {
  std::ranges::replace(name, ':', ' ');
  std::istringstream fields(name);
  std::string container, mode, scales;
  uint32_t number = 0, group = 0;
  if (fields >> container && container == "gguf" && fields >> number) return *find_gguf_encoding(number);
  fields >> mode >> number >> group >> scales;
  return find_mlx_encoding(mode, number, group, scales).value();
}

TEST(Encoding, EveryTypeDecodesAsTheFormatsOwnPackageDoes) {
  std::ifstream records(QUOLL_SOURCE_DIR "/tests/data/quant_blocks.txt");
  size_t types = 0;
  for (std::string name, a, b, c, d; records >> name >> a >> b >> c >> d; ++types) {
    const auto blocks = from_hex(a), scales = from_hex(b), biases = from_hex(c), values = from_hex(d);
    const Encoding encoding = encoding_named(name);
    const Encoding& floats = kF32Encoding;
    std::vector<float> expected(values.size() / 4), actual(expected.size());
    ASSERT_GE(expected.size(), kPanelCols) << name;
    ASSERT_EQ(blocks.size(), expected.size() / encoding.block_weights * encoding.block_bytes) << name;
    floats.decode({values.data()}, expected.size(), expected.data());
    encoding.decode({blocks.data(), scales.data(), biases.data()}, actual.size(), actual.data());
    // The packages round a product before they add an offset to it. Other types must agree exactly.
    const float largest = std::abs(std::ranges::max(expected, {}, [](float v) { return std::abs(v); }));
    const float bound = encoding.scheme.zero == 0 ? largest * 0x1p-22F : 0;
    EXPECT_THAT(actual, testing::Pointwise(testing::FloatNear(bound), expected)) << name;
  }
  EXPECT_EQ(types, 40U);
}

TEST(Encoding, UnknownCombinationsAreNotGuessed) {
  EXPECT_EQ(find_gguf_encoding(34), nullptr);
  EXPECT_FALSE(find_mlx_encoding("affine", 7, 64, "BF16"));
  EXPECT_FALSE(find_mlx_encoding("affine", 4, 48, "BF16"));
  EXPECT_FALSE(find_mlx_encoding("mxfp8", 8, 32, "U8"));
  EXPECT_FALSE(find_mlx_encoding("nvfp4", 4, 32, "U8"));
}

}  // namespace
}  // namespace quoll
