// Every kernel, in terms of one target's instructions, and the table that hands them out.

namespace {
#include "kernels/body/attention.inl"
#include "kernels/body/delta_net.inl"
#include "kernels/body/kv_store.inl"
#include "kernels/body/multiply.inl"
#include "kernels/body/probes.inl"
#include "kernels/body/quantize.inl"
#include "kernels/body/repack.inl"
#include "kernels/body/sparse_attention.inl"
#include "kernels/body/vision.inl"
}  // namespace

extern constinit const Kernels kKernels = {
    .name = kName,
    .repack = repack,
    .decode_row = decode_row,
    .quantize = quantize,
    .quantize_paired = kPairedQuantizer<kPairsCodes>,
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
    .attend_rows = attend_rows,
    .round_run = round_run,
    .add_short_product = add_short_product,
    .attend_openly = attend_openly,
    .layer_norm = layer_norm,
    .gelu = gelu,
    .exact_gelu = exact_gelu,
    .probe_reads = probe_reads,
    .probe_int8 = probe_int8,
};
