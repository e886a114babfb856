// Rules for the ops that combine positions. The padded ones must count for exactly nothing.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/inference.h"
#include "ops/matmul.h"
#include "ops/norms.h"
#include "passes/batching/walk.h"
#include "passes/padding/magnitudes.h"

namespace unbent::passes::batching {
namespace {

using ops::Reduction;

/// The axes that an op combines.
struct Span {
  Span(const Walk& walk, const Layout& layout, const Dims& shape, std::span<const int> axes) {
    Dim count = 1;
    for (const int axis : axes) {
      for (size_t i = 0; i < layout.positions.size(); ++i) positions[i] |= layout.positions[i].axis == axis;
      count = count * shape[axis];
      most *= walk.range_of(shape[axis]).high;
      may_be_empty |= walk.range_of(shape[axis]).low < 1;
    }
    is_length = walk.is_length(count);
  }

  Positions positions{};
  /// Of the number of elements.
  double most = 1;
  bool may_be_empty = false;
  bool is_length = false;
};

std::vector<int> same_axes(int rank) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

bool pads_with(const Line& line, double value) { return !line.padded || line.padded->range.is(value); }

Cell sum_of(const Line& line, const Span& span) {
  constexpr double kRounding = 1.1;
  const Range all = line.range();
  const bool is_same = line.real.is_same && pads_with(line, 0);
  if (span.is_length && line.real.range.is(1) && pads_with(line, 0))
    return {Range::between(1, span.most), Index::of(Index::kOwnLength), true};
  const Range range{all.low < 0         ? all.low * span.most * kRounding
                    : span.may_be_empty ? 0
                                        : line.peak,
                    all.high > 0        ? all.high * span.most * kRounding
                    : span.may_be_empty ? 0
                                        : line.trough,
                    false};
  // Parts of it may overflow in opposite ways.
  const bool is_safe = !all.has_nan && (all.low >= 0 || all.high <= 0 || range.magnitude() < kInfinity);
  return {is_safe ? range : Range(), {}, is_same};
}

/// Whether a real element is the largest, or the least. A tie counts if `ties_win`.
bool real_wins(const Line& line, Reduction reduction, bool ties_win) {
  if (!line.padded) return true;
  const Range& padded = line.padded->range;
  const auto [lesser, greater] =
      reduction == Reduction::Max ? std::pair(padded.high, line.peak) : std::pair(line.trough, padded.low);
  return !padded.has_nan && (lesser < greater || (ties_win && lesser == greater));
}

Cell extreme_of(const Line& line, const Span& span, Reduction reduction) {
  Range range = line.range();
  (reduction == Reduction::Max ? range.low : range.high) =
      reduction == Reduction::Max ? line.peak : line.trough;
  Cell cell{span.may_be_empty ? Range() : range, {}, line.real.is_same && real_wins(line, reduction, true)};
  // The last real position, as the largest of the positions times the mask.
  const bool is_position = line.real.index == Index::of(Index::kFirstPosition) && span.positions[0];
  if (cell.is_same && is_position && !span.may_be_empty) cell.index = Index::of(Index::kPick);
  return cell;
}

Cell reduced(const Line& line, const Span& span, Reduction reduction) {
  switch (reduction) {
    case Reduction::Sum:
      return sum_of(line, span);
    case Reduction::Max:
    case Reduction::Min:
      return extreme_of(line, span, reduction);
    case Reduction::Mean: {
      const Range all = hull(line.range(), Range::exactly(0));
      const bool is_bounded = !span.may_be_empty && sum_of(line, span).range.magnitude() < kInfinity;
      return {is_bounded ? Range::between(2 * all.low, 2 * all.high) : Range(),
              {},
              line.real.is_same && !line.padded};
    }
    default:
      return {.is_same = line.real.is_same && pads_with(line, 1)};
  }
}

/// Whether the exponentials of `scores` are exactly zero beside that of the line's largest.
bool is_hidden(const Range& scores, const Line& line) {
  // A weight is zero in float32 from e^-104 down, and in float64 from e^-746.
  constexpr double kUnderflow = 750;
  return !scores.has_nan &&
         (scores.high == -kInfinity || scores.high < line.peak - kUnderflow - 0.01 * std::abs(line.peak));
}

Table softmax_of(const Table& scores, const Positions& along, ops::ZeroRows zero_rows) {
  return {scores.layout, [&](const Place& place) {
            const Line line = scores.line(along, place);
            const Range all = line.range();
            const bool is_empty = line.peak == -kInfinity && zero_rows == ops::ZeroRows::None;
            const bool has_nan =
                zero_rows != ops::ZeroRows::AnyNan && (all.has_nan || all.high == kInfinity || is_empty);
            return Cell{{0, is_hidden(scores[place].range, line) ? 0 : 1.01, has_nan},
                        {},
                        line.real.is_same && (!line.padded || is_hidden(line.padded->range, line))};
          }};
}

/// An attention's scores and values, as [..., queries, keys].
class Scores {
 public:
  Scores(const Node& node, const Tables& inputs) : op_(*node.as<ops::Attention>()), inputs_(inputs) {
    const Layout& layout = inputs[0].layout;
    query_ = layout.position_along(node.output()->rank() - 2);
    key_ = layout.position_along(node.output()->rank() - 1);
    dtype_ = node.output()->dtype();
  }

  Table with_bound(double bound) const {
    return {inputs_[0].layout, [&](const Place& place) { return at(place, bound); }};
  }

 private:
  Cell at(const Place& place, double bound) const {
    const auto is_same = [&](size_t input) { return inputs_[input][place].is_same; };
    Cell cell{held_in(dtype_, Range::within(1.01 * bound)), {}, is_same(0) && is_same(1) && is_same(3)};
    for (size_t i = 0; i < op_.replaces.size(); ++i) {
      const Cell& bias = inputs_[ops::Attention::kFirstBias + i][place];
      if (!op_.replaces[i]) {
        cell = evaluate(Fn::Add, dtype_, cell, bias, place);
      } else if (!bias.range.is(0)) {
        cell =
            bias.range.holds(0) ? Cell{hull(cell.range, bias.range), {}, cell.is_same && bias.is_same} : bias;
      }
    }
    if (!op_.causal_offset) return cell;
    const bool is_square = query_ && key_;
    if (is_square && place[*key_] <= place[*query_]) return cell;
    return evaluate(Fn::Add, dtype_, cell,
                    {Range::between(op_.causal_fill, is_square ? op_.causal_fill : 0), {}, true}, place);
  }

  const ops::Attention& op_;
  const Tables& inputs_;
  std::optional<int> query_, key_;
  DType dtype_;
};

}  // namespace

Tables follow_reduce(Walk& walk, const Node& node) {
  const ops::Reduce& op = *node.as<ops::Reduce>();
  const Table& table = walk.table(node.inputs[0]);
  const Span span(walk, table.layout, node.inputs[0]->shape(), op.axes);
  const DType dtype = node.output()->dtype();
  return {table.combined(span.positions, [&](const Line& line) {
    Cell cell = reduced(line, span, op.reduction);
    if (size_of(dtype) < 4) cell.index.reset();
    return cell;
  })};
}

Tables follow_arg_reduce(Walk& walk, const Node& node) {
  const ops::ArgReduce& op = *node.as<ops::ArgReduce>();
  const Table& table = walk.table(node.inputs[0]);
  const Span span(walk, table.layout, node.inputs[0]->shape(), std::array{op.axis});
  const auto position = [&](const Line& line) {
    const bool is_same = line.real.is_same && real_wins(line, op.reduction, !op.last && span.is_length);
    const bool is_pick = is_same && span.is_length;
    return Cell{Range::between(0, std::max(span.most - 1, 0.0)),
                is_pick ? std::optional(Index::of(Index::kPick)) : std::nullopt,
                is_same && (is_pick || !line.padded)};
  };
  const auto extreme = [&](const Line& line) {
    const Cell cell = extreme_of(line, span, op.reduction);
    return Cell{cell.range, {}, cell.is_same};
  };
  return {table.combined(span.positions, extreme), table.combined(span.positions, position)};
}

Tables follow_scan(Walk& walk, const Node& node) {
  const ops::PrefixScan& op = *node.as<ops::PrefixScan>();
  const Table& table = walk.table(node.inputs[0]);
  const Span span(walk, table.layout, node.inputs[0]->shape(), std::array{op.axis});
  if (table.layout.uses(op.axis) && !span.is_length) return {};
  const bool sums = op.reduction == Reduction::Sum;
  return {Table(table.layout, [&](const Place& place) {
    const Line line = table.line(span.positions, place);
    return Cell{sums ? hull(sum_of(line, span).range, Range::exactly(0)) : Range(),
                {},
                line.real.is_same && (!op.reverse || pads_with(line, sums ? 0 : 1))};
  })};
}

Tables follow_softmax(Walk& walk, const Node& node) {
  const ops::Softmax& op = *node.as<ops::Softmax>();
  const Table& scores = walk.table(node.inputs[0]);
  const Span span(walk, scores.layout, node.inputs[0]->shape(), std::array{op.axis});
  const Table shares = softmax_of(scores, span.positions, ops::ZeroRows::None);
  if (!op.logarithm) return {shares};
  return {Table(scores.layout, [&](const Place& place) {
    const Range all = scores.line(span.positions, place).range();
    return Cell{Range::within(2.1 * all.magnitude() + std::log1p(span.most)), {}, shares[place].is_same};
  })};
}

Tables follow_matmul(Walk& walk, const Node& node) {
  // Its terms have the axes of the result, and then the one that is summed.
  const int rank = node.output()->rank();
  const DType dtype = node.output()->dtype();
  std::vector to(2, same_axes(rank));
  to[0][rank - 1] = to[1][rank - 2] = rank;
  to.resize(node.inputs.size());
  Dims shape = node.output()->shape();
  shape.push_back(node.inputs[0]->dim(-1));
  const std::optional<Tables> inputs = aligned(walk, node.inputs, to, shape);
  if (!inputs || !walk.fits(inputs->front().layout, shape)) return {};
  const Table terms(inputs->front().layout, [&](const Place& place) {
    const auto operand = [&](size_t i) {
      const Cell& cell = (*inputs)[i][place];
      return inputs->size() == 2 ? cell : evaluate(Fn::Sub, dtype, cell, (*inputs)[i + 2][place], place);
    };
    return evaluate(Fn::Mul, dtype, operand(0), operand(1), place);
  });
  const Span span(walk, terms.layout, shape, std::array{rank});
  return {terms.combined(span.positions, [&](const Line& line) {
    const Cell sum = sum_of(line, span);
    return Cell{sum.range, {}, sum.is_same};
  })};
}

Tables follow_attention(Walk& walk, const Node& node) {
  const ops::Attention& op = *node.as<ops::Attention>();
  const int rank = node.output()->rank();
  const std::vector<int> places = ops::inverse(op.output_order(rank));
  Dims shape = ops::permuted_dims(places, node.output()->shape());
  shape.back() = node.inputs[1]->dim(-2);
  std::vector to(node.inputs.size(), same_axes(rank));
  for (int i = 0; i < 3; ++i) to[i][rank - 1] = -1;
  to[1][rank - 2] = to[2][rank - 2] = rank - 1;
  const std::optional<Tables> inputs = aligned(walk, node.inputs, to, shape);
  if (!inputs || !walk.fits(inputs->front().layout, shape)) return {};
  const Layout& layout = inputs->front().layout;
  if (op.causal_offset && (layout.uses(rank - 2) || layout.uses(rank - 1))) {
    if (*op.causal_offset != 0 || !walk.is_length(shape[rank - 2]) || !walk.is_length(shape[rank - 1]))
      return {};
  } else if (op.causal_offset && !walk.is_fixed(*op.causal_offset)) {
    return {};
  }

  const Span span(walk, layout, shape, std::array{rank - 1});
  const auto known = [&](Value* input) { return walk.table(input).range().magnitude(); };
  const double bound = padding::magnitude_of_scores(node, known, false);
  const Scores scores(node, *inputs);
  Table weights = softmax_of(scores.with_bound(bound), span.positions, op.zero_rows);
  // A mask such as -10,000 needs the closer bound, which helps only if the mask is known.
  if (!weights.is_same() && softmax_of(scores.with_bound(0), span.positions, op.zero_rows).is_same() &&
      bound < kInfinity)
    weights = softmax_of(scores.with_bound(std::min(bound, walk.close_score_bound(node))), span.positions,
                         op.zero_rows);

  const Table& values = (*inputs)[2];
  const Table terms(layout, [&](const Place& place) {
    return evaluate(Fn::Mul, node.output()->dtype(), weights[place], values[place], place);
  });
  Table result = terms.combined(span.positions, [&](const Line& line) {
    // The weights add up to 1, or to 0.
    return Cell{Range::within(line.range().has_nan ? kInfinity : 1.1 * values.range().magnitude()),
                {},
                sum_of(line, span).is_same};
  });
  result.layout = result.layout.moved(places).value();
  return {result};
}

}  // namespace unbent::passes::batching
