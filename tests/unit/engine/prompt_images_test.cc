#include "engine/vision/prompt_images.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "base/file.h"

namespace quoll {
namespace {

// The prompt of an image and two videos, and a reply to it. tools/record_references.py wrote the file.
TEST(PromptImages, PositionsAreThoseOfTransformersHoweverThePromptIsCut) {
  const auto recorded =
      nlohmann::json::parse(read_text_file(QUOLL_SOURCE_DIR "/tests/data/transformers/positions.json"));
  const auto expected = recorded["positions"].get<std::vector<Position>>();
  std::vector<PlacedImage> placed;
  for (const auto& entry : recorded["pictures"]) {
    const ImageSize size{kCellPixels * entry["cols"].get<size_t>(),
                         kCellPixels * entry["rows"].get<size_t>()};
    placed.push_back(
        {entry["first"].get<size_t>(), std::make_shared<const PreparedImage>(PreparedImage{.size = size})});
  }
  for (const size_t batch : {1, 7, 512}) {
    PromptImages images(placed);
    std::vector<Position> positions;
    for (size_t first = 0; first < expected.size(); first += batch) {
      const size_t end = std::min(first + batch, expected.size());
      while (const auto image = images.missing(first, end))
        images.supply(first, end, std::make_shared<const std::vector<float>>(image->tokens()));
      std::vector<Row> rows = text_rows(std::vector<Token>(end - first), first);
      images.apply(rows, first);
      images.release_before(end);
      for (const Row& row : rows) positions.push_back(row.position);
    }
    EXPECT_EQ(positions, expected) << "in batches of " << batch;
  }
}

}  // namespace
}  // namespace quoll
