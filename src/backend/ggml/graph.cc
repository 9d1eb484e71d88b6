#include "backend/ggml/graph.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace quoll::ggml {
namespace {

// Of a view's start, as the strictest drivers require it.
constexpr size_t kAlignment = 256;

std::array<int64_t, 4> extents_of(Shape shape) {
  std::array<int64_t, 4> extents = {1, 1, 1, 1};
  std::ranges::copy(shape, extents.begin());
  return extents;
}

Tensor strided_view(ggml_context* context, Tensor of, size_t offset, const std::array<int64_t, 4>& extents,
                    std::span<const size_t> given) {
  std::array<size_t, 3> strides{};
  for (size_t i = 0; i < strides.size(); ++i)
    strides[i] = i < given.size() ? given[i]
                 : i == 0         ? ggml_row_size(of->type, extents[0])
                                  : strides[i - 1] * static_cast<size_t>(extents[i]);
  return ggml_view_4d(context, of, extents[0], extents[1], extents[2], extents[3], strides[0], strides[1],
                      strides[2], offset);
}

// ggml 0.12 takes the state flat. Later versions take it by heads, with the number of states to return.
template <class Rule>
Tensor call_rule(Rule rule, const Graph& graph, const std::array<Tensor, 5>& terms, Tensor state) {
  const auto [q, k, v, decay, beta] = terms;
  const size_t dim = extent(v, 0), heads = extent(v, 1);
  if constexpr (std::is_invocable_v<Rule, ggml_context*, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor>)
    return rule(graph, q, k, v, decay, beta, state);
  else
    return rule(graph, q, k, v, decay, beta, graph.reshape(state, {dim, dim, heads}), 1);
}

}  // namespace

Tensor Graph::get(RowsId id) const {
  if (const auto found = changed_.find(id); found != changed_.end()) return found->second;
  Tensor home = homes_[static_cast<size_t>(id)];
  return first(home, {extent(home, 0), rows_});
}

void Graph::set(RowsId id, Tensor value) {
  emit(value);
  changed_[id] = value;
  cleared_.erase(id);
}

// The zeros are computed only if the graph ends before anything is added. As they come from the sublayer's
// input, they cannot overtake whatever read the rows before.
void Graph::clear(RowsId id) {
  changed_[id] = ggml_scale(context_, get(RowsId::kNormed), 0);
  cleared_.insert(id);
}

void Graph::send_home() const {
  for (const auto& [id, value] : changed_)
    store(value, first(homes_[static_cast<size_t>(id)], {extent(value, 0), rows_}));
}

Tensor Graph::view(Tensor of, size_t offset_bytes, Shape shape, Shape strides) const {
  return strided_view(context_, of, offset_bytes, extents_of(shape), strides);
}

Tensor Graph::reshape(Tensor of, Shape shape) const {
  const auto extents = extents_of(shape);
  return ggml_reshape_4d(context_, ggml_is_contiguous(of) ? of : ggml_cont(context_, of), extents[0],
                         extents[1], extents[2], extents[3]);
}

Tensor Graph::columns(Tensor of, size_t first, size_t count) const {
  return view(of, first * of->nb[0], {count, extent(of, 1)}, {of->nb[1]});
}

Tensor Graph::slice(Tensor of, size_t dimensions, size_t first, size_t count) const {
  if (count == extent(of, dimensions - 1)) return of;
  std::array<int64_t, 4> extents = {of->ne[0], of->ne[1], of->ne[2], of->ne[3]};
  extents[dimensions - 1] = static_cast<int64_t>(count);
  const size_t offset = first * of->nb[dimensions - 1];
  Tensor part = strided_view(context_, of, offset, extents, {&of->nb[1], dimensions - 1});
  return ggml_is_contiguous(part) && offset % kAlignment == 0 ? part : ggml_cont(context_, part);
}

Tensor Graph::join(Tensor before_or_null, Tensor after, int dimension) const {
  return before_or_null == nullptr ? after : ggml_concat(context_, before_or_null, after, dimension);
}

Tensor Graph::delta_rule(const std::array<Tensor, 5>& terms, Tensor state) const {
  return call_rule(ggml_gated_delta_net, *this, terms, state);
}

Tensor Graph::attend(Tensor queries, Tensor keys, Tensor values, Tensor mask_or_null) const {
  Tensor mixed = ggml_flash_attn_ext(context_, queries, keys, values, mask_or_null,
                                     1 / std::sqrt(static_cast<float>(extent(queries, 0))), 0, 0);
#ifdef QUOLL_GGML_HAS_PREC_SET_ACC
  ggml_prec_set_acc(mixed, GGML_PREC_F32);
#else
  ggml_flash_attn_ext_set_prec(mixed, GGML_PREC_F32);
#endif
  return mixed;
}

}  // namespace quoll::ggml
