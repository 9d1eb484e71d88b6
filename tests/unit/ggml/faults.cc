// Preloaded into the program, this makes ggml go wrong as a faulty GPU would. $GGML_FAULT says how.
#include <dlfcn.h>
#include <ggml-backend.h>
#include <ggml.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>
#include <vector>

#define REAL(function) reinterpret_cast<decltype(&(function))>(::dlsym(RTLD_NEXT, #function))

namespace {

bool is_fault(std::string_view name) {
  const char* fault = std::getenv("GGML_FAULT");
  return fault != nullptr && fault == name;
}

ggml_log_callback logger = nullptr;
bool has_failed = false;

bool has(ggml_cgraph* graph, ggml_op op) {
  for (int i = 0; i < ggml_graph_n_nodes(graph); ++i)
    if (ggml_graph_node(graph, i)->op == op) return true;
  return false;
}

}  // namespace

const char* ggml_version() { return is_fault("upgraded") ? "99.0.0" : REAL(ggml_version)(); }

// One layer's state stays as it was when a token is decoded.
ggml_tensor* ggml_cpy(ggml_context* context, ggml_tensor* from, ggml_tensor* to) {
  const ggml_tensor* rule = from->view_src;
  if (is_fault("stale state") && rule != nullptr && rule->op == GGML_OP_GATED_DELTA_NET &&
      rule->src[2]->ne[2] == 1) {
    static const size_t layer = to->view_offs;
    if (to->view_offs == layer) from = ggml_add(context, ggml_scale(context, from, 0), to);
  }
  return REAL(ggml_cpy)(context, from, to);
}

// One layer multiplies with a matrix of the layer before.
ggml_tensor* ggml_mul_mat(ggml_context* context, ggml_tensor* weights, ggml_tensor* rows) {
  static ggml_tensor *first = weights, *second = nullptr;
  if (is_fault("wrong layer")) {
    if (second == nullptr && weights != first && ggml_are_same_shape(weights, first)) second = weights;
    if (weights == second) weights = first;
  }
  return REAL(ggml_mul_mat)(context, weights, rows);
}

// One expert of one layer gives nothing.
void ggml_backend_tensor_set(ggml_tensor* tensor, const void* bytes, size_t offset, size_t size) {
  std::vector<char> zeros;
  if (is_fault("dropped expert") && tensor->ne[2] > 1 && offset / tensor->nb[2] == 1) {
    static const ggml_tensor* const stack = tensor;
    if (tensor == stack) bytes = (zeros = std::vector<char>(size)).data();
  }
  REAL(ggml_backend_tensor_set)(tensor, bytes, offset, size);
}

// Accepted drafts never reach the state. Or, once the file $GGML_FAULT_FILE exists, one pass does nothing and
// says so only in the log, as on Metal.
ggml_status ggml_backend_graph_compute_async(ggml_backend_t backend, ggml_cgraph* graph) {
  if (is_fault("stale commit") && has(graph, GGML_OP_GATED_DELTA_NET) && !has(graph, GGML_OP_MUL_MAT))
    return GGML_STATUS_SUCCESS;
  has_failed = is_fault("failed pass") && ::unlink(std::getenv("GGML_FAULT_FILE")) == 0;
  return has_failed ? GGML_STATUS_SUCCESS : REAL(ggml_backend_graph_compute_async)(backend, graph);
}

void ggml_log_set(ggml_log_callback callback, void* data) { REAL(ggml_log_set)(logger = callback, data); }

void ggml_backend_synchronize(ggml_backend_t backend) {
  if (has_failed) logger(GGML_LOG_LEVEL_ERROR, "command buffer 0 failed with status 5", nullptr);
  has_failed = false;
  REAL(ggml_backend_synchronize)(backend);
}
