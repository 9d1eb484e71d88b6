// Every graph that Quoll records is held to these rules. Here each rule meets a graph that breaks it.
#include "backend/ggml/graph_rules.h"

#include <gmock/gmock.h>

#include "backend/ggml/graph.h"

namespace quoll::ggml {
namespace {

using testing::HasSubstr;

class GraphRules : public testing::Test {
 protected:
  static constexpr size_t kDim = 32;

  GraphRules() { start_library(); }

  Tensor floats(Shape shape) const { return new_tensor(graph, GGML_TYPE_F32, shape); }

  // One token's delta rule. Gives the new state.
  Tensor rule(Tensor state) const {
    Tensor head = floats({kDim, 1, 1}), one = floats({1, 1, 1});
    return graph.view(graph.delta_rule({head, head, head, one, one}, state), kDim * sizeof(float),
                      {kDim * kDim});
  }

  Tensor experts(size_t used, size_t rows) const {
    return ggml_mul_mat_id(graph, floats({kDim, kDim, 16}), floats({kDim, 1, rows}),
                           new_tensor(graph, GGML_TYPE_I32, {used, rows}));
  }

  std::string verdict(DeviceKind kind = DeviceKind::kDiscrete) const {
    try {
      check_graph(nodes, find_device("ggml-cpu"), kind);
      return "sound";
    } catch (const std::exception& error) {
      return error.what();
    }
  }

  Owned<ggml_context> context = make_context(size_t{1} << 20);
  ggml_cgraph* nodes = ggml_new_graph(context.get());
  Graph graph{context.get(), nodes, {}, 1};
  Tensor home = graph.first(floats({2 * kDim * kDim}), {kDim * kDim});
};

TEST_F(GraphRules, DraftsMayStartFromTheStoredState) {
  graph.emit(rule(graph.store(rule(home), home)));
  EXPECT_EQ(verdict(), "sound");
}

TEST_F(GraphRules, DraftsMayNotStartFromAStateThatAFusionLeavesUnwritten) {
  Tensor state = rule(home);
  graph.store(state, home);
  graph.emit(rule(state));
  EXPECT_THAT(verdict(), HasSubstr("no other reader"));
}

TEST_F(GraphRules, AReadMustDependOnTheWriteBeforeIt) {
  graph.store(rule(home), home);
  graph.emit(ggml_silu(graph, graph.first(home->view_src, {kDim})));
  EXPECT_EQ(verdict(), "sound");
  graph.emit(ggml_silu(graph, home));
  EXPECT_THAT(verdict(), HasSubstr("depends on any earlier node"));
}

TEST_F(GraphRules, AWriteMustDependOnTheReadBeforeIt) {
  graph.emit(ggml_silu(graph, home));
  graph.store(floats({kDim}), graph.view(home->view_src, kDim * kDim * sizeof(float), {kDim}));
  EXPECT_EQ(verdict(), "sound");
  graph.store(floats({kDim * kDim}), home);
  EXPECT_THAT(verdict(), HasSubstr("depends on any earlier node"));
}

TEST_F(GraphRules, AProductWithExpertsHasLimitedRows) {
  graph.emit(experts(1, kMaxExpertRows));
  EXPECT_EQ(verdict(), "sound");
  graph.emit(experts(1, kMaxExpertRows + 1));
  EXPECT_THAT(verdict(), HasSubstr("too many rows"));
}

TEST_F(GraphRules, MetalTakesOnlySomeNumbersOfExperts) {
  graph.emit(experts(8, 40));
  EXPECT_EQ(verdict(DeviceKind::kMetal), "sound");
  graph.emit(experts(3, 40));
  EXPECT_EQ(verdict(), "sound");
  EXPECT_THAT(verdict(DeviceKind::kMetal), HasSubstr("3 experts"));
}

TEST_F(GraphRules, TheLargestBatchKeepsItsMaskWithin32Bits) {
  constexpr size_t kContext = size_t{1} << 20;
  Tensor keys = new_tensor(graph, GGML_TYPE_F16, {kDim, kContext, 1});
  const auto attend = [&](size_t rows) {
    graph.emit(graph.attend(floats({kDim, rows, 1}), keys, keys,
                            new_tensor(graph, GGML_TYPE_F16, {kContext, rows})));
    return verdict();
  };
  EXPECT_EQ(attend(gpu_max_rows(kContext)), "sound");
  EXPECT_THAT(attend(2048), HasSubstr("mask is too large"));
}

}  // namespace
}  // namespace quoll::ggml
