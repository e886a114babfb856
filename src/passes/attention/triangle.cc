// Works out an element of a mask as an expression in its query and key.

#include <algorithm>

#include "base/elements.h"
#include "ir/core_ops.h"
#include "ops/build.h"
#include "ops/map.h"
#include "ops/views.h"
#include "passes/attention/pattern.h"

namespace unbent::passes::attention {
namespace {

/// An int64 is `line` itself. A float or a truth is `above` where `line` is positive, else `below`.
struct Element {
  Dim line;
  double above = 0;
  double below = 0;

  bool is_uniform() const { return above == below; }
};

using Known = std::optional<Element>;

/// Made of sizes and small constants, and so far enough from overflow that a comparison is the sign of a
/// difference.
bool is_moderate(const Dim& number) {
  constexpr int64_t kLimit = int64_t{1} << 40;
  constexpr int kDeepest = 10;
  if (number.is_constant() || number.kind() == Dim::Kind::Symbol) {
    return number.bounds().low > -kLimit && number.bounds().low < kLimit;
  }
  return number.depth() < kDeepest && std::ranges::all_of(number.operands(), is_moderate);
}

Known counting_constant(const Tensor& tensor, int axis, const Dim& index) {
  const int64_t first = integer_at(tensor, 0);
  if (!is_moderate(first)) return std::nullopt;
  for (int64_t i = 1; i < tensor.shape()[axis]; ++i) {
    if (integer_at(tensor, i * tensor.strides()[axis]) != first + i) return std::nullopt;
  }
  return Element{index + first};
}

Known triangular_constant(const Tensor& tensor, int rows, int columns, const Dims& index) {
  const int64_t height = tensor.shape()[rows];
  const int64_t width = tensor.shape()[columns];
  const auto at = [&](int64_t row, int64_t column) {
    return real_at(tensor, row * tensor.strides()[rows] + column * tensor.strides()[columns]);
  };
  const double above = at(0, width - 1);
  const double below = at(height - 1, 0);
  // The last diagonal, from the lower left corner, that holds `below`.
  int64_t offset = 1 - height;
  while (offset + 1 < width &&
         at(std::max<int64_t>(-offset - 1, 0), std::max<int64_t>(offset + 1, 0)) == below)
    ++offset;
  for (int64_t row = 0; row < height; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      if (at(row, column) != (column > row + offset ? above : below)) return std::nullopt;
    }
  }
  return Element{index[columns] - index[rows] - offset, above, below};
}

Known constant_at(const Value* value, const Dims& index) {
  const Tensor& tensor = *value->constant();
  const bool integer = value->dtype() == DType::I64;
  if (const std::optional<double> same = ops::uniform_value(value)) {
    if (!integer) return Element{0, *same, *same};
    return is_moderate(integer_at(tensor, 0)) ? Known(Element{integer_at(tensor, 0)}) : std::nullopt;
  }
  std::vector<int> axes;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape()[axis] != 1) axes.push_back(axis);
  }
  if (tensor.count() == 0 || axes.size() != (integer ? 1 : 2)) return std::nullopt;
  return integer ? counting_constant(tensor, axes[0], index[axes[0]])
                 : triangular_constant(tensor, axes[0], axes[1], index);
}

/// Missing if a size may be 1 without the proof.
std::optional<Dims> broadcast_index(const Dims& shape, const Dims& whole, Dims index) {
  index.resize(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) {
      index[axis] = 0;
    } else if (shape[axis] != whole[axis]) {
      return std::nullopt;
    }
  }
  return index;
}

/// For a Reshape that only adds and drops axes of size 1.
std::optional<Dims> reshaped_index(const Dims& source, const Dims& shape, const Dims& index) {
  Dims result(source.size());
  size_t axis = 0;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source[i] == 1) continue;
    while (axis < shape.size() && shape[axis] == 1) ++axis;
    if (axis == shape.size() || shape[axis] != source[i]) return std::nullopt;
    result[i] = index[axis++];
  }
  return result;
}

std::optional<Dims> source_index(const Node& view, Dims index) {
  const Dims& source = view.inputs[0]->shape();
  if (view.as<ops::Expand>() != nullptr) return broadcast_index(source, view.output()->shape(), index);
  if (view.as<ops::Reshape>() != nullptr) return reshaped_index(source, view.output()->shape(), index);
  if (const auto* slice = view.as<ops::Slice>()) {
    index[slice->axis] = slice->start + slice->step * index[slice->axis];
    return index;
  }
  const auto* transpose = view.as<ops::Transpose>();
  if (transpose == nullptr) return std::nullopt;
  Dims result(index.size());
  for (size_t axis = 0; axis < index.size(); ++axis) result[transpose->order[axis]] = index[axis];
  return result;
}

Known of_integers(Fn fn, const std::vector<Element>& x) {
  if (fn == Fn::Add) return Element{x[0].line + x[1].line};
  if (fn == Fn::Sub) return Element{x[0].line - x[1].line};
  if (fn == Fn::Neg) return Element{-x[0].line};
  if (fn == Fn::Less) return Element{x[1].line - x[0].line, 1, 0};
  if (fn == Fn::LessEqual) return Element{x[1].line - x[0].line + 1, 1, 0};
  return std::nullopt;
}

std::optional<double> of_reals(Fn fn, const std::array<double, 3>& x) {
  switch (fn) {
    case Fn::Cast:
      return x[0];
    case Fn::Neg:
      return -x[0];
    case Fn::Not:
      return x[0] == 0;
    case Fn::Add:
      return x[0] + x[1];
    case Fn::Sub:
      return x[0] - x[1];
    case Fn::Mul:
    case Fn::And:
      return x[0] * x[1];
    case Fn::Equal:
      return x[0] == x[1];
    case Fn::Less:
      return x[0] < x[1];
    case Fn::Select:
      return x[0] != 0 ? x[1] : x[2];
    default:
      return std::nullopt;
  }
}

/// The operands that vary must all do so along one line.
Known of_choices(Fn fn, DType dtype, const std::vector<Element>& operands) {
  std::optional<Dim> line;
  std::array<double, 3> aboves{};
  std::array<double, 3> belows{};
  for (size_t i = 0; i < operands.size(); ++i) {
    aboves[i] = operands[i].above;
    belows[i] = operands[i].below;
    if (operands[i].is_uniform()) continue;
    if (!line) line = operands[i].line;
    if (*line == 1 - operands[i].line) {
      std::swap(aboves[i], belows[i]);
    } else if (*line != operands[i].line) {
      return std::nullopt;
    }
  }
  const std::optional<double> above = of_reals(fn, aboves);
  const std::optional<double> below = of_reals(fn, belows);
  if (!above || !below) return std::nullopt;
  return Element{line.value_or(0), round_to(dtype, *above), round_to(dtype, *below)};
}

class Reader {
 public:
  explicit Reader(Builder& b) : b_(b) {}

  Known at(const Value* value, const Dims& index) {
    const DType dtype = value->dtype();
    if (--budget_ < 0 || (dtype != DType::I64 && dtype != DType::Bool && !is_float(dtype)))
      return std::nullopt;
    if (value->constant() != nullptr) return constant_at(value, index);
    if (value->made_by<ops::Iota>() != nullptr) return Element{index[0]};
    if (const auto& sizes = value->fact.contents) {
      return dtype == DType::I64 && sizes->size() == 1 && is_moderate(sizes->front())
                 ? Known(Element{sizes->front()})
                 : std::nullopt;
    }
    if (const std::optional<Applied> step = applied(b_, value)) return of_step(value, *step, index);
    if (value->producer == nullptr || !value->producer->op->is_view()) return std::nullopt;
    const std::optional<Dims> inner = source_index(*value->producer, index);
    return inner ? at(value->producer->inputs[0], *inner) : std::nullopt;
  }

 private:
  Known of_step(const Value* value, const Applied& step, const Dims& index) {
    std::vector<Element> operands;
    for (const Value* operand : step.operands) {
      const std::optional<Dims> own = broadcast_index(operand->shape(), value->shape(), index);
      const Known element = own ? at(operand, *own) : std::nullopt;
      if (!element) return std::nullopt;
      operands.push_back(*element);
    }
    if (step.operands.back()->dtype() == DType::I64) return of_integers(step.fn, operands);
    return value->dtype() == DType::I64 ? std::nullopt : of_choices(step.fn, value->dtype(), operands);
  }

  Builder& b_;
  int budget_ = 64;
};

}  // namespace

std::optional<Triangle> find_triangle(Builder& b, const Matrices& bias, const Dim& queries, const Dim& keys) {
  const size_t rank = bias.order.size();
  const Dim query = b.graph().new_symbol("query");
  const Dim key = b.graph().new_symbol("key");
  const Dim other = b.graph().new_symbol("other");
  Dims index(bias.value->rank());
  for (size_t i = 0; i < index.size(); ++i) {
    const Dim& size = bias.value->dim(bias.order[i]);
    const Dim position = i == rank - 2 && size == queries ? query
                         : i == rank - 1 && size == keys  ? key
                                                          : other;
    index[bias.order[i]] = size == 1 ? 0 : position;
  }
  const Known element = Reader(b).at(bias.value, index);
  if (!element || (element->above != 0 && element->below != 0)) return std::nullopt;
  if (element->is_uniform()) return Triangle{};
  const bool flipped = element->above == 0;
  const Dim offset = key - (queries == 1 ? 0 : query) - (flipped ? 1 - element->line : element->line);
  if (std::ranges::any_of(offset.symbols(), [&](int id) { return id >= query.symbol_id(); }))
    return std::nullopt;
  return Triangle{offset, flipped ? element->below : element->above};
}

}  // namespace unbent::passes::attention
