// Where each weight of a model lies in its files. Making and using a map reads headers only.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "formats/stored_matrix.h"

namespace quoll {

struct WeightMap {
  // In place of a layer's index: the embedding, final norm and LM head; and what select() left out.
  static constexpr size_t kOutput = SIZE_MAX - 1, kAbsent = SIZE_MAX;

  struct Matrix : StoredMatrix {
    size_t layer;
    bool routed;
    bool stays_on_host = false;  // when a GPU has its layer
  };

  // A norm, a bias, or a convolution as [channels, taps] with the current token's tap last.
  struct Vector : StoredMatrix {
    enum class Form { kPlain, kLacksOne, kLogOfNegated };
    size_t layer;
    Form form;
    float factor = 1;  // of the plain values

    std::vector<float> read_plain() const;  // empty if absent
  };

  // The multi-token-prediction head. It shares the model's embedding and LM head.
  struct Mtp {
    MtpInputWeights input;
    InputWeights head_input;
  };

  std::vector<Matrix> matrices;  // by MatrixId
  std::vector<Vector> vectors;   // by VectorId
  MatrixId embedding{};
  std::vector<Layer> layers;  // the MTP head's is last
  InputWeights head_input;
  std::optional<MatrixId> head;
  std::optional<Mtp> mtp;
  // Each one's shards, whose rows follow each other. They stay in their files, and count in no cost.
  std::vector<std::vector<StoredMatrix>> ngram_tables;

  size_t depth() const { return layers.size() - (mtp ? 1 : 0); }

  // Whether a token reads only one row of this matrix.
  bool is_lookup_table(MatrixId id) const { return id == embedding && id != head; }

  // The embedding and some layers; `with_heads`, also the LM head and MTP head. Ids stay the same.
  WeightMap select(std::vector<size_t> kept, bool with_heads) const;
  WeightMap select(size_t first, size_t end, bool with_heads) const;
};

}  // namespace quoll
