#include "backend/ggml/graph_rules.h"

#include <algorithm>
#include <set>
#include <stdexcept>
#include <unordered_map>

#include "backend/ggml/tensors.h"
#include "base/error.h"

namespace quoll::ggml {
namespace {

using Nodes = std::span<const Tensor>;

void require(bool holds, Tensor node, std::string_view rule) {
  if (!holds) throw std::logic_error(fmt::format("a graph's {} breaks a rule: {}", ggml_op_desc(node), rule));
}

bool is_view(Tensor node) {
  return node->op == GGML_OP_VIEW || node->op == GGML_OP_RESHAPE || node->op == GGML_OP_PERMUTE ||
         node->op == GGML_OP_TRANSPOSE;
}

// The bytes of another tensor that a node reads or writes.
struct Access {
  size_t node;     // index
  Tensor through;  // the tensor itself, or a view of it
  bool writes;

  size_t first() const { return through->view_offs; }
  size_t end() const { return first() + ggml_nbytes(through); }
};

using Accesses = std::unordered_map<Tensor, std::vector<Access>>;  // in the order of the nodes

Accesses accesses_of(Nodes nodes) {
  Accesses all;
  const auto base = [](Tensor tensor) { return tensor->view_src != nullptr ? tensor->view_src : tensor; };
  for (size_t i = 0; i < nodes.size(); ++i) {
    Tensor node = nodes[i];
    if (is_view(node)) continue;
    Tensor target = node->op == GGML_OP_CPY        ? node->src[1]
                    : node->op == GGML_OP_SET_ROWS ? node->src[2]
                                                   : nullptr;
    for (Tensor input : node->src)
      if (input != nullptr && input != target) all[base(input)].push_back({i, input, false});
    if (node->view_src != nullptr) all[node->view_src].push_back({i, node, true});
  }
  return all;
}

void require_support(Tensor node, ggml_backend_dev_t device, DeviceKind kind) {
  // Metal has kernels for only these numbers of experts a token, and ends the process on another.
  constexpr size_t kMetalExpertsUsed[] = {1, 2, 4, 5, 6, 8, 10, 16};
  if (kind == DeviceKind::kMetal && node->op == GGML_OP_MUL_MAT_ID &&
      std::ranges::count(kMetalExpertsUsed, extent(node->src[2], 0)) == 0)
    throw Error(Code::kUnsupported, "Metal cannot send a token to {} experts. Use --cpu-moe.",
                extent(node->src[2], 0));
  if (ggml_backend_dev_supports_op(device, node)) return;
  std::string inputs;
  for (Tensor input : node->src)
    if (input != nullptr) inputs += fmt::format(" {}[{}]", ggml_type_name(input->type), input->ne[0]);
  throw Error(Code::kUnsupported,
              "The GPU cannot compute {} of{}. Try f16 for -ctk and -ctv, another quant or a newer ggml.",
              ggml_op_desc(node), inputs);
}

// Kernels count rows in 16 bits or in shared memory, and a mask's entries in 32 bits.
void require_small_indices(Tensor node) {
  if (node->op == GGML_OP_MUL_MAT_ID)
    require(extent(node->src[2], 1) <= kMaxExpertRows, node, "it has too many rows");
  if (node->op == GGML_OP_GATED_DELTA_NET)
    require(node->src[2]->ne[2] <= INT16_MAX, node, "it has too many rows");
  if (node->op == GGML_OP_FLASH_ATTN_EXT && node->src[3] != nullptr)
    require(ggml_nelements(node->src[3]) <= INT32_MAX, node, "its mask is too large");
}

// The delta rule's result is its outputs and then the new state. Where a copy of that state follows, CUDA and
// Metal write the state straight to the copy's target, and not to the result.
void require_one_reader_of_state(Nodes nodes, Tensor rule, std::span<const Access> accesses) {
  const auto outputs = static_cast<size_t>(ggml_nelements(rule->src[2])) * sizeof(float);
  size_t readers = 0, copies = 0;
  for (const Access& access : accesses) {
    if (access.end() <= outputs) continue;
    ++readers;
    copies += nodes[access.node]->op == GGML_OP_CPY ? 1 : 0;
  }
  require(copies == 0 || readers == 1, rule, "a state that is copied has no other reader");
}

// Vulkan reorders nodes by their inputs, not by the memory that they touch. It does keep a view behind the
// earlier writes to its tensor.
class Order {
 public:
  explicit Order(Nodes nodes) : nodes_(nodes) {
    for (size_t i = 0; i < nodes.size(); ++i) indices_[nodes[i]] = i;
  }

  void require_kept(std::span<const Access> accesses) const {
    for (size_t j = 0; j < accesses.size(); ++j) {
      const Access& later = accesses[j];
      for (const Access& earlier : accesses.first(j)) {
        if (earlier.writes == later.writes || earlier.end() <= later.first() ||
            later.end() <= earlier.first())
          continue;
        require(
            (earlier.writes && follows(later.through, earlier.node)) || descends(later.node, earlier.node),
            nodes_[later.node], "it depends on any earlier node that reads what it writes, or the reverse");
      }
    }
  }

 private:
  bool follows(Tensor tensor, size_t index) const {
    const auto found = indices_.find(tensor);
    return found != indices_.end() && found->second >= index;
  }

  bool descends(size_t node, size_t ancestor) const {
    std::set<size_t> open = {node};
    while (!open.empty() && !open.contains(ancestor))
      for (Tensor input : nodes_[open.extract(std::prev(open.end())).value()]->src)
        if (follows(input, ancestor)) open.insert(indices_.at(input));
    return !open.empty();
  }

  Nodes nodes_;
  std::unordered_map<Tensor, size_t> indices_;
};

}  // namespace

void check_graph(ggml_cgraph* graph, ggml_backend_dev_t device, DeviceKind kind) {
  const Nodes nodes(ggml_graph_nodes(graph), static_cast<size_t>(ggml_graph_n_nodes(graph)));
  for (Tensor node : nodes) {
    require_support(node, device, kind);
    require_small_indices(node);
  }
  const Order order(nodes);
  for (const auto& [tensor, accesses] : accesses_of(nodes)) {
    if (tensor->op == GGML_OP_GATED_DELTA_NET) require_one_reader_of_state(nodes, tensor, accesses);
    if (std::ranges::any_of(accesses, &Access::writes)) order.require_kept(accesses);
  }
}

}  // namespace quoll::ggml
