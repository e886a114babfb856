#include "backends/cpu/joined_reductions.h"

#include <algorithm>
#include <set>

#include "backends/cpu/arrays.h"
#include "backends/cpu/group_nodes.h"
#include "kernels/cpu/reduce/pieces.h"
#include "ops/build.h"
#include "ops/map.h"
#include "ops/views.h"

namespace unbent::cpu {
namespace {

/// An output for each of `reductions`, of what the formula makes of the inputs, or else of the one input. The
/// axes are adjacent.
struct JoinedReductions final : Op {
  JoinedReductions(std::optional<Formula> formula, std::vector<int> axes,
                   std::vector<ops::Reduction> reductions)
      : formula(std::move(formula)), axes(std::move(axes)), reductions(std::move(reductions)) {}

  std::string_view name() const override { return "JoinedReductions"; }
  void fields(Fields& f) override { f("formula", formula)("axes", axes)("reductions", reductions); }

  Facts infer(Inference& in) const override {
    const Fact terms = formula ? ops::Map(*formula).infer(in)[0] : in[0];
    Fact result{.dtype = terms.dtype, .shape = terms.shape};
    for (const int axis : axes) result.shape[axis] = 1;
    return Facts(reductions.size(), result);
  }

  Values decompose(Builder& b, const Values& inputs) const override {
    Value* terms = formula ? b.add(ops::Map(*formula), inputs) : inputs[0];
    Values results;
    for (const ops::Reduction reduction : reductions)
      results.push_back(b.add(ops::Reduce(reduction, axes), {terms}));
    return results;
  }

  std::optional<Formula> formula;
  std::vector<int> axes;
  std::vector<ops::Reduction> reductions;
};

/// Reading any other would take a copy.
bool lies_densely(const Value* value) {
  const Node* node = value->producer;
  if (node == nullptr || !node->op->is_view()) return true;
  return node->as<ops::Reshape>() != nullptr && lies_densely(node->inputs[0]);
}

/// A product, and a mean of integers, are wider on the way than at the end.
bool can_go_in_parts(const Node& reduce) {
  const ops::Reduction reduction = reduce.as<ops::Reduce>()->reduction;
  const DType dtype = reduce.output()->dtype();
  return reduction != ops::Reduction::Product && kernels::is_native(dtype) &&
         (reduction != ops::Reduction::Mean || is_float(dtype));
}

bool can_join(const Node& node) {
  constexpr int64_t kFewestElements = 1 << 15;
  const auto* reduce = node.as<ops::Reduce>();
  return reduce != nullptr && can_go_in_parts(node) && !reduce->axes.empty() &&
         reduce->axes.back() - reduce->axes.front() + 1 == std::ssize(reduce->axes) && !is_in_group(node) &&
         product(node.inputs[0]->shape()).bounds().high >= kFewestElements;
}

/// Axes that lie apart would take a copy that brings them together.
Values reduce_run_by_run(Builder& b, const Node& node) {
  const auto* reduce = node.as<ops::Reduce>();
  if (reduce == nullptr || reduce->axes.empty() || is_in_group(node) || !can_go_in_parts(node)) return {};
  Value* x = node.inputs[0];
  const std::vector<int>& axes = reduce->axes;
  auto run = axes.end() - 1;
  while (run != axes.begin() && product(std::span(x->shape()).subspan(run[-1] + 1, *run - run[-1] - 1)) == 1)
    --run;
  if (run == axes.begin()) return {};
  return {ops::reduce(b, reduce->reduction, ops::reduce(b, reduce->reduction, x, {run, axes.end()}),
                      {axes.begin(), run})};
}

void join_with(passes::Rewriter& rewriter, Node* first) {
  Value* source = first->inputs[0];
  const std::vector<int> axes = first->as<ops::Reduce>()->axes;
  std::vector<Node*> joined = source->users;
  std::erase_if(joined, [&](const Node* user) {
    return user->parent != first->parent || !can_join(*user) || user->as<ops::Reduce>()->axes != axes;
  });
  std::optional<Formula> formula;
  Values inputs{source};
  if (const auto* map = source->made_by<ops::Map>();
      map != nullptr && joined.size() == source->users.size() && source->region == first->parent &&
      !source->producer->inputs.empty() && takes_tiles(*source->producer)) {
    formula = map->formula;
    inputs = source->producer->inputs;
  }
  if ((!formula && (joined.size() < 2 || !lies_densely(source))) ||
      !rewriter.admit("join reductions", *first))
    return;
  // The kernel is quickest at the least and then the largest.
  std::ranges::sort(joined, std::greater(),
                    [](const Node* node) { return node->as<ops::Reduce>()->reduction; });
  std::vector<ops::Reduction> reductions;
  reductions.reserve(joined.size());
  for (const Node* node : joined) reductions.push_back(node->as<ops::Reduce>()->reduction);
  const Values results = rewriter.builder_at(first).add_all(
      std::make_shared<JoinedReductions>(formula, axes, reductions), inputs);
  for (size_t i = 0; i < joined.size(); ++i) rewriter.replace(joined[i]->output(), results[i]);
}

std::optional<Lowered> lower_reductions(const Node& node, Lowering& /*with*/) {
  struct State {
    std::vector<kernels::Strided> inputs;
    std::vector<kernels::Reduced> results;
  };
  const auto& op = *node.as<JoinedReductions>();
  std::vector<DType> dtypes(node.inputs.size());
  std::ranges::transform(node.inputs, dtypes.begin(), &Value::dtype);
  const auto program = op.formula ? kernels::MapProgram::compile(*op.formula, dtypes) : std::nullopt;
  const auto run = [program, reductions = op.reductions, first = static_cast<size_t>(op.axes.front()),
                    count = op.axes.size()](Call& call) {
    auto& [inputs, results] = call.state<State>();
    inputs.clear();
    results.clear();
    std::array<int64_t, kMaxRank> shape;
    shape.fill(1);
    for (size_t i = 0; i < call.input_count(); ++i) {
      const View& input = call.input(i);
      inputs.push_back(strided(input));
      for (int axis = 0; axis < input.rank(); ++axis)
        shape[axis] = input.dim(axis) == 1 ? shape[axis] : input.dim(axis);
    }
    for (size_t i = 0; i < reductions.size(); ++i)
      results.push_back({combine_of(reductions[i]), call.output(i).data});
    const View& out = call.output();
    kernels::reduce_in_pieces({inputs, program ? &*program : nullptr, Extents(shape).first(out.rank()),
                               out.dtype(), first, first + count},
                              results, call.pool());
  };
  return Lowered{.kernel = make_kernel(run),
                 .inputs = operands_of(node, program ? Layout::Any : Layout::Dense)};
}

const Lowers<JoinedReductions> kReductionsLowering(lower_reductions);

}  // namespace

void join_reductions(passes::Rewriter& rewriter) {
  rewriter.apply({{"reduce run by run", reduce_run_by_run}});
  // Of those that may join, the first comes before all the readers of their results.
  std::vector<Node*> firsts;
  std::set<const Value*> seen;
  for_each_node(rewriter.graph().root(), [&](Node* node) {
    if (can_join(*node) && seen.insert(node->inputs[0]).second) firsts.push_back(node);
  });
  for (Node* first : firsts) join_with(rewriter, first);
}

}  // namespace unbent::cpu
