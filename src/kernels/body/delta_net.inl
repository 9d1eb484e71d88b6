// DeltaNet's convolution and recurrence.

void convolve(std::span<const float* const> inputs, const float* weights, size_t stride, size_t count,
              float* out) {
  for (size_t i = 0; i < count; i += kLanes) {
    F32 sum = splat(0.0F);
    for (size_t tap = 0; tap < inputs.size(); ++tap)
      sum = fma(load(weights + tap * stride + i), load(inputs[tap] + i), sum);
    store(out + i, gated(sum, sum));
  }
}

// The rule is  S = decay S;  S += k (beta (v - S'k))';  out = S'q.  Reading S'k and S'q from the old
// state in one pass gives out = decay S'q + (k.q) delta, and leaves a second pass for the update.
// Value columns are independent, so a strip of 16 stays in the first-level cache for all the steps.
void delta_rule(float* state, size_t key_dim, size_t value_dim, std::span<const DeltaStep> steps) {
  [[maybe_unused]] const FlushSubnormals flush;
  for (size_t col = 0; col < value_dim; col += kLanes, state += key_dim * kLanes) {
    for (const DeltaStep step : steps) {
      F32 read_key[2] = {splat(0.0F), splat(0.0F)};  // even and odd rows, to hide the latency of a sum
      F32 read_query[2] = {splat(0.0F), splat(0.0F)};
      for (size_t pair = 0; pair < key_dim; pair += 2) {
        QUOLL_UNROLL
        for (size_t i = 0; i < 2; ++i) {
          const F32 row = load(state + (pair + i) * kLanes);
          read_key[i] = fma(row, splat(step.key[pair + i]), read_key[i]);
          read_query[i] = fma(row, splat(step.query[pair + i]), read_query[i]);
        }
      }
      const F32 decay = splat(step.decay);
      const F32 delta = splat(step.beta) * (load(step.value + col) - decay * (read_key[0] + read_key[1]));
      store(step.out + col, fma(delta, splat(step.key_dot_query), decay * (read_query[0] + read_query[1])));
      for (size_t pair = 0; pair < key_dim; pair += 2) {
        QUOLL_UNROLL
        for (size_t i = 0; i < 2; ++i) {
          float* row = state + (pair + i) * kLanes;
          prefetch(row, key_dim * kVectorBytes);  // the next strip
          store(row, fma(splat(step.key[pair + i]), delta, decay * load(row)));
        }
      }
    }
  }
}
