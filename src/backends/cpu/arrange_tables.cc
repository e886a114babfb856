#include "backends/cpu/arrange_tables.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/arrays.h"
#include "backends/cpu/lowering.h"
#include "kernels/cpu/move/copy.h"
#include "ops/attention.h"
#include "ops/views.h"

namespace unbent::cpu {
namespace {

/// Its input, in memory of its own.
struct Arrange final : Op {
  explicit Arrange(bool by_columns) : by_columns(by_columns) {}

  std::string_view name() const override { return "Arrange"; }
  void fields(Fields& f) override { f("by_columns", by_columns); }
  Facts infer(Inference& in) const override { return {{.dtype = in[0].dtype, .shape = in[0].shape}}; }
  std::vector<Datum> evaluate(const Evaluation& call) const override { return {call.inputs[0]}; }
  bool may_fold() const override { return false; }

  /// The last two axes change places in memory.
  bool by_columns;
};

/// Whether it is provably made of constants alone, and so before the first run.
bool is_fixed(const Value* value) {
  constexpr size_t kMostValues = 64;
  std::vector<const Value*> reached = {value};
  for (size_t next = 0; next < reached.size(); ++next) {
    if (reached[next]->constant() != nullptr) continue;
    const Node* node = reached[next]->producer;
    if (node == nullptr || !node->regions.empty() || reached.size() > kMostValues) return false;
    reached.insert(reached.end(), node->inputs.begin(), node->inputs.end());
  }
  return true;
}

/// The kernel has a query in each lane. A long mask stays as it is, for the kernel to skip by.
bool is_better_by_columns(const Value* bias) {
  constexpr int64_t kLeastQueries = 8;
  constexpr int64_t kLongMask = 100;
  const std::optional<Shape> shape = constants_of(bias->shape());
  if (!shape || shape->end()[-2] < kLeastQueries || !is_fixed(bias)) return false;
  return shape->back() < kLongMask || count_of(Extents(*shape).first(shape->size() - 2)) > 1;
}

std::optional<Lowered> lower_arrange(const Node& node, Lowering& /*with*/) {
  Lowered lowered = lowered_as(
      node, [](Call& call) { kernels::copy(strided(call.input(0)), strided(call.output()), call.pool()); });
  if (node.as<Arrange>()->by_columns) {
    lowered.memory_order.resize(node.output()->rank());
    std::iota(lowered.memory_order.begin(), lowered.memory_order.end(), 0);
    std::swap(lowered.memory_order.back(), lowered.memory_order.end()[-2]);
  }
  return lowered;
}

const Lowers<Arrange> kArrangeLowering(lower_arrange);

}  // namespace

void arrange_tables(passes::Rewriter& rewriter) {
  for_each_node(rewriter.graph().root(), [&](Node* node) {
    const bool attention = node->as<ops::Attention>() != nullptr;
    if (!attention && node->as<ops::Rotary>() == nullptr) return;
    for (size_t i = attention ? ops::Attention::kFirstBias : 1; i < node->inputs.size(); ++i) {
      Value* table = node->inputs[i];
      const bool wanted =
          attention ? is_better_by_columns(table) : table->made_by<ops::Transpose>() != nullptr;
      if (!wanted || table->dtype() != DType::F32 || !rewriter.admit("arrange table", *node)) continue;
      // Where the table is made, which may be outside a loop.
      Node* place = table->producer != nullptr ? table->producer->next : rewriter.graph().root()->first;
      Builder b(rewriter.graph(), place);
      b.sources = node->sources;
      const auto is_made = [](const Node* user) { return user->as<Arrange>() != nullptr; };
      const auto made = std::ranges::find_if(table->users, is_made);
      rewriter.graph().set_input(
          node, i, made != table->users.end() ? (*made)->output() : b.add(Arrange(attention), {table}));
    }
  });
}

}  // namespace unbent::cpu
