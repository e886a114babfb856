// A mask of -10,000 hides a key only if scores stay well below that, which the largest weight alone does not
// show. But a norm's result has a known length, and a head's weights can stretch it only so far.

#include <algorithm>
#include <cmath>

#include "base/cancellation.h"
#include "base/elements.h"
#include "ops/linear.h"
#include "ops/norms.h"
#include "ops/views.h"
#include "passes/padding/magnitudes.h"

namespace unbent::passes::padding {
namespace {

/// A value, and a range of its last axis.
struct Source {
  const Value* value;
  Dim first = 0;
  Dim count;
};

/// What is seen through views that keep each aligned run of `width` elements of the last axis as it is.
Source under_views(const Value* value, int64_t width) {
  Source source{value, 0, value->dim(-1)};
  while (value->producer != nullptr && value->producer->op->is_view()) {
    const Node& view = *value->producer;
    const int last = value->rank() - 1;
    const auto* slice = view.as<ops::Slice>();
    const bool keeps_runs = view.as<ops::Reshape>() != nullptr ||
                            view.op->input_axis(view.inputs, 0, last) == last ||
                            (slice != nullptr && slice->step == 1 && mod(slice->start, width) == 0);
    if (!keeps_runs || view.inputs[0]->rank() == 0 || mod(view.inputs[0]->dim(-1), width) != 0) break;
    value = view.inputs[0];
    source = slice != nullptr && slice->axis == last ? Source{value, slice->start, slice->count}
                                                     : Source{value, 0, value->dim(-1)};
  }
  return source;
}

/// Of a constant that has `count` elements along its last axis, or one, and no others.
std::optional<std::vector<double>> row_of(const Value* value, int64_t count) {
  if (value->constant() == nullptr || product(value->shape()) != value->dim(-1)) return std::nullopt;
  std::vector<double> row = to_reals(*value->constant());
  row.resize(count, row.at(0));
  return row;
}

/// The transpose of a matrix that has `width` columns, times itself.
std::vector<float> gram_of(std::span<const float> matrix, int64_t width) {
  std::vector<float> gram(width * width);
  for (const float* row = matrix.data(); row != matrix.data() + matrix.size(); row += width) {
    for (int64_t i = 0; i < width; ++i) {
      const float factor = row[i];
      for (int64_t j = 0; j < width; ++j) gram[i * width + j] += factor * row[j];
    }
  }
  return gram;
}

/// A bound on such a matrix's spectral norm. The Frobenius norm is one, and each Gram matrix squares the
/// singular values, so that all but the largest count for less.
double stretch_of(std::vector<float> matrix, int64_t width) {
  constexpr int kSquarings = 4;
  double bound = 1;
  for (int round = 0;; ++round) {
    double squares = 0;
    for (const double element : matrix) squares += element * element;
    bound *= std::pow(squares, std::ldexp(0.5, -round));
    if (round == kSquarings || !std::isnormal(squares)) return bound;
    for (float& element : matrix) element = static_cast<float>(element / std::sqrt(squares));
    matrix = gram_of(matrix, width);
  }
}

}  // namespace

std::optional<double> head_length(const Value* value) {
  if (!value->dim(-1).is_constant() || value->dim(-1) == 0) return std::nullopt;
  const int64_t width = value->dim(-1).value();
  const auto [projected, first_column, column_count] = under_views(value, width);
  const auto is_outside = [first = first_column, end = first_column + column_count](int64_t from,
                                                                                    int64_t count) {
    return less_equal(from + count, first) == 1 || less_equal(end, from) == 1;
  };
  const auto* linear = projected->made_by<ops::Linear>();
  if (linear == nullptr || !linear->may_have_parts() || linear->epilogue != ops::Epilogue())
    return std::nullopt;
  const Values& operands = projected->producer->inputs;
  const int64_t depth = operands[1]->dim(0).value();
  const Value* x = under_views(operands[0], depth).value;
  const auto* norm = x->made_by<ops::Norm>();
  if (norm == nullptr || norm->axes != std::vector{x->rank() - 1} || x->dim(-1) != depth) return std::nullopt;
  const auto gains = row_of(x->producer->inputs[1], depth);
  const auto shifts = row_of(x->producer->inputs[2], depth);
  const auto scales = row_of(operands.end()[-2], projected->dim(-1).value());
  const auto biases = row_of(operands.back(), projected->dim(-1).value());
  if (!gains || !shifts || !scales || !biases) return std::nullopt;

  double longest = 0;
  int64_t start = 0;
  std::vector<float> head(depth * width);
  for (const Value* part : linear->weights(operands)) {
    const int64_t columns = part->dim(1).value();
    if (part->constant() == nullptr || columns % width != 0) return std::nullopt;
    if (is_outside(start, columns)) {
      start += columns;
      continue;
    }
    const std::vector<double> weights = to_reals(*part->constant());
    for (int64_t first = 0; first < columns; first += width, start += width) {
      if (is_outside(start, width)) continue;
      poll_cancellation();
      std::vector<double> offsets(biases->begin() + start, biases->begin() + start + width);
      for (int64_t i = 0; i < depth; ++i) {
        for (int64_t j = 0; j < width; ++j) {
          const double weight = weights[i * columns + first + j] * (*scales)[start + j];
          head[i * width + j] = static_cast<float>((*gains)[i] * weight);
          offsets[j] += (*shifts)[i] * weight;
        }
      }
      double squares = 0;
      for (const double offset : offsets) squares += offset * offset;
      const double length = std::sqrt(depth) * stretch_of(head, width) + std::sqrt(squares);
      if (!std::isfinite(length)) return std::nullopt;
      longest = std::max(longest, length);
    }
  }
  return longest;
}

}  // namespace unbent::passes::padding
