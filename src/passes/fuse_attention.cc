// Finds MatMul, element-wise steps, Softmax and MatMul by the way their axes meet, and makes one
// Attention of them. An Attention from an importer is simplified in the same way.

#include <algorithm>
#include <numeric>

#include "ops/build.h"
#include "ops/matmul.h"
#include "ops/views.h"
#include "passes/attention/pattern.h"
#include "passes/passes.h"

namespace unbent::passes {
namespace {

using attention::Matrices;
using attention::Pattern;

/// The value that the fused op stands for.
struct Destination {
  Value* value;
  /// How many of the finest leading axes follow the queries in it.
  int inner_axes = 0;
};

Value* sole_view(const Value* value) {
  const Node* user = sole_user(value);
  return user != nullptr && user->op->is_view() ? user->output() : nullptr;
}

/// Takes in the Transpose with which heads begin to be merged, if there is one.
Destination find_destination(Pattern& pattern, Value* result) {
  Value* source = result;
  Value* next = pattern.swapped ? nullptr : sole_view(source);
  if (next != nullptr && next->made_by<ops::Reshape>() != nullptr && next->rank() >= 2 &&
      next->dim(-1) == result->dim(-1) && next->dim(-2) == result->dim(-2)) {
    source = std::exchange(next, sole_view(next));
  }
  const auto* transpose = next != nullptr ? next->made_by<ops::Transpose>() : nullptr;
  if (transpose == nullptr) return {result};
  const int rank = source->rank();
  const auto place = std::ranges::find(transpose->order, rank - 2) - transpose->order.begin();
  ops::Attention moved;
  moved.inner_axes = std::max(rank - 2 - static_cast<int>(place), 0);
  const Dims frame = attention::leading_axes(source);
  if (moved.output_order(rank) != transpose->order || !pattern.axes.adopt(frame)) return {result};
  return {next, static_cast<int>(pattern.axes.sizes().size() - pattern.axes.borders(frame)[place])};
}

Value* build_scale(Builder& b, const Pattern& pattern) {
  const auto rank = static_cast<int>(pattern.axes.sizes().size()) + 2;
  Value* scale = ops::with_rank(b, ops::scalar(b, pattern.q.value->dtype(), pattern.gain), rank);
  for (const auto& [term, divides] : pattern.factors) {
    scale = ops::apply(b, divides ? Fn::Div : Fn::Mul, {scale, term.build(b, pattern.axes)});
  }
  return scale;
}

Value* build(Builder& b, Pattern& pattern, const Destination& destination) {
  const auto matrices = [&](const Matrices& term, const Dim& rows, const Dim& columns) {
    Value* built = term.build(b, pattern.axes);
    Dims shape = &term == &pattern.q ? pattern.axes.sizes() : attention::leading_axes(built);
    shape.insert(shape.end(), {rows, columns});
    return ops::expand(b, built, shape);
  };
  Values inputs = {matrices(pattern.q, pattern.queries, pattern.width),
                   matrices(pattern.k, pattern.keys, pattern.width),
                   matrices(pattern.v, pattern.keys, pattern.value_width), build_scale(b, pattern)};
  pattern.op.replaces.clear();
  for (const auto& [term, replaces] : pattern.biases) {
    inputs.push_back(term.build(b, pattern.axes));
    pattern.op.replaces.push_back(replaces);
  }
  pattern.op.inner_axes = destination.inner_axes;
  Value* result = b.add(pattern.op, inputs);
  return ops::reshape(b, pattern.swapped ? ops::move_axis(b, result, -1, -2) : result,
                      destination.value->shape());
}

std::optional<Pattern> find_pattern(Builder& b, const Node& node) {
  if (const auto* op = node.as<ops::Attention>(); op != nullptr && op->inner_axes == 0) {
    return attention::pattern_of(node);
  }
  if (node.as<ops::MatMul>() == nullptr && node.as<ops::ByteMatMul>() == nullptr) return std::nullopt;
  attention::Match found = attention::match(b, node);
  if (found.softmax != nullptr && !found.pattern) {
    const Sources& sources = found.softmax->sources;
    b.graph().remarks.push_back(
        {"attention", sources.empty() ? "" : b.graph().source_name(sources[0]), found.reason});
  }
  return std::move(found.pattern);
}

}  // namespace

void fuse_attention(Rewriter& rewriter) {
  for_each_node(rewriter.graph().root(), [&](Node* node) {
    Builder b = rewriter.builder_at(node);
    std::optional<Pattern> pattern = find_pattern(b, *node);
    if (!pattern || !rewriter.admit("fuse attention", *node)) return;
    simplify(b, *pattern);
    const Destination destination = find_destination(*pattern, node->output());
    rewriter.replace(destination.value, build(b, *pattern, destination));
  });
}

}  // namespace unbent::passes
