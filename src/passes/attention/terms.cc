#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/elements.h"
#include "ops/build.h"
#include "ops/map.h"
#include "ops/views.h"
#include "passes/attention/pattern.h"

namespace unbent::passes::attention {
namespace {

/// Empty unless each axis of `coarse` is provably a run of adjacent axes of `fine`.
std::vector<size_t> borders_in(const Dims& fine, const Dims& coarse) {
  std::vector<size_t> borders = {0};
  size_t next = 0;
  for (const Dim& size : coarse) {
    // An axis that is the same in both, as one of size 1 often is, stays as it is.
    Dim covered = next < fine.size() && fine[next] == size ? fine[next++] : 1;
    while (covered != size && next < fine.size()) covered = covered * fine[next++];
    if (covered != size) return {};
    borders.push_back(next);
  }
  return product(std::span(fine).subspan(next)) == 1 ? borders : std::vector<size_t>();
}

Dims leading_axes_of(const Matrices& term) {
  Dims sizes;
  for (size_t i = 0; i + 2 < term.order.size(); ++i) sizes.push_back(term.value->dim(term.order[i]));
  return sizes;
}

/// For a term whose matrices are on the last axes, which its Reshape leaves alone.
std::optional<Matrices> before_regrouping(const Matrices& term) {
  Value* value = term.value;
  Value* source = value->producer->inputs[0];
  const bool swapped = term.order.back() != value->rank() - 1;
  if (source->rank() < 2 || source->dim(-1) != value->dim(-1) || source->dim(-2) != value->dim(-2) ||
      term.order != Matrices::of(value, {}, swapped).order) {
    return std::nullopt;
  }
  return Matrices::of(source, leading_axes(source), swapped);
}

/// For a term in any order whose Reshape only merges axes of the batch.
std::optional<Matrices> before_merging(const Matrices& term) {
  Matrices source{term.value->producer->inputs[0]};
  const std::vector<size_t> borders = borders_in(source.value->shape(), term.value->shape());
  if (borders.empty() || borders.back() != source.value->shape().size()) return std::nullopt;
  for (size_t i = 0; i < term.order.size(); ++i) {
    const size_t first = borders[term.order[i]];
    const size_t end = borders[term.order[i] + 1];
    if (i + 2 >= term.order.size() && end != first + 1) return std::nullopt;
    for (size_t axis = first; axis < end; ++axis) source.order.push_back(static_cast<int>(axis));
  }
  source.frame = leading_axes_of(source);
  return source;
}

}  // namespace

std::optional<Applied> applied(Builder& b, const Value* value) {
  const auto* map = value->made_by<ops::Map>();
  if (map == nullptr || arity(map->formula.back().fn) == 0) return std::nullopt;
  const Step& last = map->formula.back();
  Applied result{last.fn};
  for (int i = 0; i < arity(last.fn); ++i) {
    const Step& step = map->formula[last.args[i]];
    if (arity(step.fn) != 0) return std::nullopt;
    result.operands.push_back(step.fn == Fn::Input   ? value->producer->inputs[step.args[0]]
                              : is_float(step.dtype) ? ops::scalar(b, step.dtype, step.real)
                                                     : ops::integer(b, step.dtype, step.integer));
  }
  return result;
}

Dims leading_axes(const Value* value) { return {value->shape().begin(), value->shape().end() - 2}; }

bool BatchAxes::adopt(const Dims& frame) {
  if (!borders_in(sizes_, frame).empty()) return true;
  if (borders_in(frame, sizes_).empty()) return false;
  sizes_ = frame;
  return true;
}

std::vector<size_t> BatchAxes::borders(const Dims& frame) const {
  std::vector<size_t> found = borders_in(sizes_, frame);
  UNBENT_CHECK(!found.empty());
  return found;
}

Value* BatchAxes::refine(Builder& b, Value* matrices, const Dims& frame) const {
  const std::vector<size_t> border = borders(frame);
  Dims coarse = matrices->shape();
  Dims fine(sizes_.size(), 1);
  for (size_t axis = 0; axis < frame.size(); ++axis) {
    if (border[axis + 1] == border[axis] + 1) {
      fine[border[axis]] = coarse[axis];
    } else if (coarse[axis] != 1) {
      coarse[axis] = frame[axis];
      for (size_t i = border[axis]; i < border[axis + 1]; ++i) fine[i] = sizes_[i];
    }
  }
  fine.insert(fine.end(), coarse.end() - 2, coarse.end());
  return ops::reshape(b, ops::expand(b, matrices, coarse), fine);
}

Matrices Matrices::of(Value* value, Dims frame, bool swapped) {
  std::vector<int> order(value->rank());
  std::iota(order.begin(), order.end(), 0);
  if (swapped) std::swap(order.back(), order[order.size() - 2]);
  return {value, std::move(order), std::move(frame)};
}

bool Matrices::is_scalar() const {
  return value->rank() == 0 || (value->dim(order.back()) == 1 && value->dim(order[order.size() - 2]) == 1);
}

bool Matrices::look_through_view(BatchAxes& axes) {
  if (const auto* transpose = value->made_by<ops::Transpose>()) {
    for (int& axis : order) axis = transpose->order[axis];
    value = value->producer->inputs[0];
    return true;
  }
  if (value->made_by<ops::Reshape>() == nullptr) return false;
  if (leading_axes_of(*this) != frame) return false;
  std::optional<Matrices> source = before_regrouping(*this);
  if (!source) source = before_merging(*this);
  if (!source || !axes.adopt(source->frame)) return false;
  *this = std::move(*source);
  return true;
}

Value* Matrices::build(Builder& b, const BatchAxes& axes) const {
  return axes.refine(b, ops::transpose(b, ops::with_rank(b, value, static_cast<int>(order.size())), order),
                     frame);
}

bool Pattern::take_factor(const Applied& step, size_t kept, const Matrices& of) {
  const bool divides = step.fn == Fn::Div && kept == 0;
  if (step.fn != Fn::Mul && !divides) return false;
  const Matrices factor = of.beside(step.operands[1 - kept]);
  if (!factor.is_scalar()) return false;
  // Past this range the order of the multiplications decides what overflows, or is NaN.
  const auto is_ordinary = [](double number) { return std::abs(number) > 1e-12 && std::abs(number) < 1e12; };
  if (const std::optional<double> number = ops::uniform_value(factor.value)) {
    const double total = divides ? gain / *number : gain * *number;
    if (!is_ordinary(total)) return false;
    gain = total;
  } else {
    const Tensor* numbers = factor.value->constant();
    if (numbers != nullptr && !std::ranges::all_of(to_reals(*numbers), is_ordinary)) return false;
    factors.push_back({factor, divides});
  }
  return true;
}

}  // namespace unbent::passes::attention
