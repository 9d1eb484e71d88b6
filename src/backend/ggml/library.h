// ggml is found at build time and opened at run time. So the program starts, and serves from the CPU, even
// where a GPU's driver is missing or broken.
#pragma once

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml.h>

#include <string>

// ggml 1.0 replaced this function.
#ifdef QUOLL_GGML_HAS_PREC_SET_ACC
#define QUOLL_GGML_PRECISION(X) X(ggml_prec_set_acc)
#else
#define QUOLL_GGML_PRECISION(X) X(ggml_flash_attn_ext_set_prec)
#endif

// clang-format off
#define QUOLL_GGML_FUNCTIONS(X) QUOLL_GGML_PRECISION(X) \
  X(ggml_add) X(ggml_argsort_top_k) X(ggml_backend_alloc_ctx_tensors) X(ggml_backend_buffer_clear) \
  X(ggml_backend_buffer_free) X(ggml_backend_buffer_set_usage) X(ggml_backend_dev_backend_reg) \
  X(ggml_backend_dev_buffer_type) X(ggml_backend_dev_count) X(ggml_backend_dev_description) \
  X(ggml_backend_dev_get) X(ggml_backend_dev_init) X(ggml_backend_dev_memory) X(ggml_backend_dev_name) \
  X(ggml_backend_dev_supports_op) X(ggml_backend_dev_type) X(ggml_backend_free) X(ggml_backend_get_device) \
  X(ggml_backend_graph_compute_async) X(ggml_backend_load_all_from_path) \
  X(ggml_backend_reg_get_proc_address) X(ggml_backend_reg_name) X(ggml_backend_synchronize) \
  X(ggml_backend_tensor_get) X(ggml_backend_tensor_set) X(ggml_build_forward_expand) X(ggml_concat) \
  X(ggml_cont) X(ggml_cpy) X(ggml_flash_attn_ext) X(ggml_free) X(ggml_gallocr_alloc_graph) \
  X(ggml_gallocr_free) X(ggml_gallocr_get_buffer_size) X(ggml_gallocr_new) X(ggml_gallocr_reserve) \
  X(ggml_gated_delta_net) X(ggml_get_rows) X(ggml_graph_n_nodes) X(ggml_graph_node) \
  X(ggml_graph_overhead_custom) X(ggml_init) X(ggml_is_contiguous) X(ggml_log_set) X(ggml_mul) \
  X(ggml_mul_mat) X(ggml_mul_mat_id) X(ggml_new_graph_custom) X(ggml_new_tensor) X(ggml_op_desc) \
  X(ggml_permute) X(ggml_repeat_4d) X(ggml_reshape_4d) X(ggml_rms_norm) X(ggml_row_size) X(ggml_scale) \
  X(ggml_set_abort_callback) X(ggml_set_rows) X(ggml_sigmoid) X(ggml_silu) X(ggml_soft_max) \
  X(ggml_softplus) X(ggml_ssm_conv) X(ggml_status_to_string) X(ggml_swiglu_split) X(ggml_tensor_overhead) \
  X(ggml_transpose) X(ggml_type_name) X(ggml_used_mem) X(ggml_version) X(ggml_view_4d) \
  X(ggml_gelu) X(ggml_gelu_erf) X(ggml_norm)
// clang-format on

namespace quoll::ggml {

// In this namespace, these hide the functions of the same names.
#define QUOLL_DECLARE(name) inline decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
QUOLL_GGML_FUNCTIONS(QUOLL_DECLARE)
#undef QUOLL_DECLARE

// Before any of them is called. Throws if the library cannot be used.
void open_library();

// After a fatal error, ggml may fail again in freeing what it holds, and there it cannot be caught.
bool is_broken();

// Throws if there is none of that name.
ggml_backend_dev_t find_device(const std::string& name);

}  // namespace quoll::ggml
