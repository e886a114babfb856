#include "passes/batching/cell.h"

#include <algorithm>
#include <cmath>

namespace unbent::passes::batching {
namespace {

/// Below this, the dtype has every whole number. Narrower ones are not used for positions.
double exact_limit(DType dtype) {
  switch (dtype) {
    case DType::F32:
      return 0x1p24;
    case DType::I32:
      return 0x1p31 - 1;
    case DType::F64:
    case DType::I64:
      return 0x1p53;
    default:
      return 0;
  }
}

std::optional<Index> index_of_step(const Step& step, const Cell& a, const Cell& b) {
  if (!a.index || (arity(step.fn) > 1 && !b.index)) return std::nullopt;
  switch (step.fn) {
    case Fn::Cast:
      return a.index;
    case Fn::Neg:
      return combine({}, -1, *a.index);
    case Fn::Add:
      return combine(*a.index, 1, b.index.value());
    case Fn::Sub:
      return combine(*a.index, -1, b.index.value());
    case Fn::Mul:
      return multiply(*a.index, b.index.value());
    default:
      return std::nullopt;
  }
}

Cell of_step(const Formula& formula, const Step& step, DType from, const Cell& a, const Cell& b,
             const Cell& c, const Place& place) {
  if (step.fn == Fn::Select && a.range.is_point()) return a.range.is(0) ? c : b;
  Cell cell{range_of_step(formula, step, from, a.range, b.range, c.range), index_of_step(step, a, b),
            a.is_same && b.is_same && c.is_same};
  // An overflow leaves the whole range of its dtype, and so no index.
  if (!(cell.range.magnitude() < exact_limit(step.dtype))) cell.index.reset();
  const std::optional<Index> difference =
      arity(step.fn) == 2 && a.index && b.index ? combine(*a.index, -1, *b.index) : std::nullopt;
  if (!difference) return settled(cell, step.dtype, place);
  const Range gap = difference->range_at(place);
  if ((step.fn == Fn::Min || step.fn == Fn::Max) && (gap.low >= 0 || gap.high <= 0))
    return (gap.low >= 0) == (step.fn == Fn::Max) ? a : b;
  const bool compares = step.fn == Fn::Equal || step.fn == Fn::Less || step.fn == Fn::LessEqual;
  if (compares && !cell.range.is_point())
    cell.range = range_of_step(formula, step, DType::F64, gap, Range::exactly(0), {});
  return settled(cell, step.dtype, place);
}

}  // namespace

Cell hull(const Cell& a, const Cell& b) {
  return {hull(a.range, b.range), a.index == b.index ? a.index : std::nullopt, a.is_same && b.is_same};
}

Cell settled(Cell cell, DType dtype, const Place& place) {
  Range& range = cell.range = held_in(dtype, cell.range);
  if (cell.index) {
    const Range exact = cell.index->range_at(place);
    // They may not meet at a place that no element has.
    if (exact.low <= range.high && range.low <= exact.high)
      range = Range::between(std::max(range.low, exact.low), std::min(range.high, exact.high));
  } else if (range.is_point() && range.low == std::trunc(range.low) &&
             range.magnitude() < exact_limit(DType::I64)) {
    cell.index = Index::of(Index::kOne, range.low);
  }
  cell.is_same |= range.is_point() || (cell.index && cell.index->is_same_alone());
  return cell;
}

Cell evaluate(const Formula& formula, FunctionRef<Cell(int input)> operand, const Place& place) {
  std::vector<Cell> cells;
  cells.reserve(formula.size());
  for (const Step& step : formula) {
    if (step.fn == Fn::Input) {
      cells.push_back(operand(step.args[0]));
    } else if (step.fn == Fn::Literal) {
      const double value = is_float(step.dtype) ? step.real : static_cast<double>(step.integer);
      cells.push_back(
          settled({std::isnan(value) ? Range() : Range::exactly(value), {}, true}, step.dtype, place));
    } else {
      const auto arg = [&](int which) { return cells[step.args[which < arity(step.fn) ? which : 0]]; };
      cells.push_back(of_step(formula, step, formula[step.args[0]].dtype, arg(0), arg(1), arg(2), place));
    }
  }
  return cells.back();
}

Cell evaluate(Fn fn, DType dtype, const Cell& a, const Cell& b, const Place& place) {
  const Formula formula{{Fn::Input, dtype, {0}}, {Fn::Input, dtype, {1}}, {fn, dtype, {0, 1}}};
  return evaluate(formula, [&](int input) { return input == 0 ? a : b; }, place);
}

}  // namespace unbent::passes::batching
