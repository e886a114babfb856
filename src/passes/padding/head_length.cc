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

/// The value under views that keep each aligned run of `width` elements of the last axis as it is.
const Value* under_views(const Value* value, int64_t width) {
  while (value->producer != nullptr && value->producer->op->is_view()) {
    const Node& view = *value->producer;
    const int last = value->rank() - 1;
    const auto* slice = view.as<ops::Slice>();
    const bool keeps_runs = view.as<ops::Reshape>() != nullptr ||
                            view.op->input_axis(view.inputs, 0, last) == last ||
                            (slice != nullptr && slice->step == 1 && mod(slice->start, width) == 0);
    if (!keeps_runs || view.inputs[0]->rank() == 0 || mod(view.inputs[0]->dim(-1), width) != 0) break;
    value = view.inputs[0];
  }
  return value;
}

/// Of a constant that has `count` elements along its last axis, or one, and no others.
std::optional<std::vector<double>> row_of(const Value* value, int64_t count) {
  if (value->constant() == nullptr || product(value->shape()) != value->dim(-1)) return std::nullopt;
  std::vector<double> row = to_reals(*value->constant());
  row.resize(count, row.at(0));
  return row;
}

/// A bound on the spectral norm of a matrix [depth, width]: no eigenvalue of its Gram matrix is above the
/// largest sum of the magnitudes in a row.
double stretch_of(std::span<const float> matrix, int64_t width) {
  std::vector<float> products(width);
  double largest = 0;
  for (int64_t i = 0; i < width; ++i) {
    std::ranges::fill(products, 0.0F);
    for (const float* row = matrix.data(); row != matrix.data() + matrix.size(); row += width) {
      const float factor = row[i];
      for (int64_t j = 0; j < width; ++j) products[j] += factor * row[j];
    }
    double sum = 0;
    for (const float product : products) sum += std::abs(product);
    if (std::isnan(sum)) return std::numeric_limits<double>::infinity();
    largest = std::max(largest, sum);
  }
  return std::sqrt(largest);
}

}  // namespace

std::optional<double> head_length(const Value* value) {
  if (!value->dim(-1).is_constant() || value->dim(-1) == 0) return std::nullopt;
  const int64_t width = value->dim(-1).value();
  const Value* projected = under_views(value, width);
  const auto* linear = projected->made_by<ops::Linear>();
  if (linear == nullptr || !linear->may_have_parts() || linear->epilogue != ops::Epilogue())
    return std::nullopt;
  const Values& operands = projected->producer->inputs;
  const int64_t depth = operands[1]->dim(0).value();
  const Value* x = under_views(operands[0], depth);
  const auto* norm = x->made_by<ops::Norm>();
  if (norm == nullptr || norm->axes != std::vector{x->rank() - 1} || x->dim(-1) != depth) return std::nullopt;
  const auto gains = row_of(x->producer->inputs[1], depth);
  const auto shifts = row_of(x->producer->inputs[2], depth);
  const auto scales = row_of(operands.end()[-2], projected->dim(-1).value());
  const auto biases = row_of(operands.back(), projected->dim(-1).value());
  if (!gains || !shifts || !scales || !biases) return std::nullopt;

  // Of every head of the product, such as those of the keys beside those of the queries.
  double longest = 0;
  int64_t start = 0;
  std::vector<float> head(depth * width);
  for (const Value* part : linear->weights(operands)) {
    const int64_t columns = part->dim(1).value();
    if (part->constant() == nullptr || columns % width != 0) return std::nullopt;
    const std::vector<double> weights = to_reals(*part->constant());
    for (int64_t first = 0; first < columns; first += width, start += width) {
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
      longest = std::max(longest, std::sqrt(depth) * stretch_of(head, width) + std::sqrt(squares));
    }
  }
  return longest;
}

}  // namespace unbent::passes::padding
