#include "backend/weight_map.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace quoll {

std::vector<float> WeightMap::Vector::read_plain() const {
  if (layer == kAbsent) return {};
  std::vector<float> all = values();
  if (form != Form::kPlain)
    for (float& value : all) value = form == Form::kLacksOne ? value + 1 : -std::exp(value);
  for (float& value : all) value *= factor;
  return all;
}

WeightMap WeightMap::select(std::vector<size_t> kept, bool with_heads) const {
  if (with_heads && mtp) kept.push_back(depth());
  WeightMap part{matrices,
                 vectors,
                 embedding,
                 {},
                 head_input,
                 with_heads ? head : std::nullopt,
                 with_heads ? mtp : std::nullopt,
                 ngram_tables};
  for (const size_t index : kept) part.layers.push_back(layers[index]);
  const auto renumber = [&](size_t& layer) {
    if (const auto found = std::ranges::find(kept, layer); found != kept.end())
      layer = static_cast<size_t>(found - kept.begin());
    else if (layer != kOutput || !with_heads)
      layer = kAbsent;
  };
  for (Matrix& matrix : part.matrices) renumber(matrix.layer);
  for (Vector& vector : part.vectors) renumber(vector.layer);
  part.matrices[static_cast<size_t>(embedding)].layer = kOutput;
  return part;
}

WeightMap WeightMap::select(size_t first, size_t end, bool with_heads) const {
  std::vector<size_t> kept(end - first);
  std::iota(kept.begin(), kept.end(), first);
  return select(std::move(kept), with_heads);
}

}  // namespace quoll
