// Every kernel, in terms of one target's instructions, and the table that hands them out.

namespace {
// clang-format off
#include "kernels/body/vector.inl"
#include "kernels/body/quantize.inl"
#include "kernels/body/codes.inl"
#ifndef QUOLL_TARGET_HAS_DOT_SPAN
#include "kernels/body/dot_span.inl"
#endif
#include "kernels/body/codebooks.inl"
#include "kernels/body/factors.inl"
#include "kernels/body/repack.inl"
#include "kernels/body/multiply_floats.inl"
#include "kernels/body/multiply_codes.inl"
#include "kernels/body/multiply.inl"
#include "kernels/body/kv_store.inl"
#include "kernels/body/multiply_shorts.inl"
#include "kernels/body/attention.inl"
#include "kernels/body/delta_net.inl"
#include "kernels/body/vision.inl"
#include "kernels/body/probes.inl"
// clang-format on
}  // namespace

extern constinit const Kernels kKernels = {
    .name = kName,
    .repack = repack,
    .decode_row = decode_row,
    .quantize = quantize,
    .quantize_paired = kPairedQuantizer<kShortSums>,
    .multiply = multiply,
    .dot = dot,
    .scale = scale,
    .blend = blend,
    .multiply_by_silu = multiply_by_silu,
    .multiply_by_sigmoid = multiply_by_sigmoid,
    .convolve = convolve,
    .delta_rule = delta_rule,
    .hadamard = hadamard,
    .store_kv = store_kv,
    .round_query = round_query,
    .attend = attend,
    .round_run = round_run,
    .add_short_product = add_short_product,
    .attend_openly = attend_openly,
    .layer_norm = layer_norm,
    .gelu = gelu,
    .probe_reads = probe_reads,
    .probe_int8 = probe_int8,
};
