// Products with dequantised weights become ops that read the weights as they are stored. Whatever else
// dequantises is left to ordinary element-wise work.

#include <algorithm>
#include <numeric>

#include "base/elements.h"
#include "base/platform/mapped_file.h"
#include "ops/build.h"
#include "ops/inference.h"
#include "ops/linear.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/sliding.h"
#include "ops/views.h"
#include "passes/passes.h"
#include "passes/term.h"

namespace unbent::passes {
namespace {

/// Sums of this many products of bytes fit int32.
constexpr int64_t kDeepestExact = INT32_MAX / (UINT8_MAX * UINT8_MAX);

bool is_single(const Value* value) { return product(value->shape()) == 1; }

/// A Dequantise and its operands.
struct Quantised {
  ops::Dequantise op;
  Value* codes;
  Value* scales;
  Value* zeros;

  Values operands() const { return {codes, scales, zeros}; }
  bool is_plain() const { return op.block == 0 && op.packed_bits == 0; }
  bool is_per_tensor() const { return is_plain() && is_single(scales) && is_single(zeros); }

  bool has_bytes() const {
    return (codes->dtype() == DType::I8 || codes->dtype() == DType::U8) && zeros->dtype() == codes->dtype();
  }

  /// Broadcast weights are left alone: packed, they could be far larger than the model.
  bool is_packable() const {
    const Tensor* tensor = codes->constant();
    return std::ranges::all_of(operands(), &Value::constant) && tensor->count() > 0 &&
           extent_of(*tensor).size() >= tensor->bytes();
  }

  /// Whether the scales and zeros vary along this axis at most.
  bool varies_only_along(int axis) const {
    const auto fits = [axis](const Value* value) { return product(value->shape()) == value->dim(axis); };
    return is_plain() && fits(scales) && fits(zeros);
  }

  void apply(FunctionRef<Value*(Value*)> view) {
    for (Value** operand : {&codes, &scales, &zeros}) *operand = view(*operand);
  }
};

/// What dequantises to `value`, with any views in between applied to its operands.
std::optional<Quantised> quantised_source(Builder& b, Value* value, int views = 4) {
  const Node* node = value->producer;
  if (const auto* op = value->made_by<ops::Dequantise>())
    return Quantised{*op, node->inputs[0], node->inputs[1], node->inputs[2]};
  if (node == nullptr || !node->op->is_view() || views == 0) return std::nullopt;
  std::optional<Quantised> source = quantised_source(b, node->inputs[0], views - 1);
  if (!source) return std::nullopt;
  const int added = value->rank() - source->codes->rank();
  if (source->is_per_tensor()) {
    source->codes = b.add_all(node->op, {source->codes})[0];
    for (Value** operand : {&source->scales, &source->zeros})
      *operand = ops::reshape(b, *operand, Dims(value->rank(), 1));
  } else if (const auto* transpose = node->as<ops::Transpose>()) {
    source->apply([&](Value* operand) { return ops::transpose(b, operand, transpose->order); });
    source->op.axis = ops::permuted_axis(transpose->order, source->op.axis);
  } else if (added > 0 && value->shape() == ops::joined(Dims(added, 1), node->inputs[0]->shape())) {
    source->apply([&](Value* operand) { return ops::with_rank(b, operand, value->rank()); });
    source->op.axis += added;
  } else {
    return std::nullopt;
  }
  return source;
}

/// The constant right operand of a MatMul, as one matrix.
std::optional<Quantised> matrix_source(Builder& b, const Node& node) {
  Value* value = node.inputs[1];
  if (value->dim(-2) * value->dim(-1) != product(value->shape())) return std::nullopt;
  std::optional<Quantised> weights = quantised_source(b, value);
  if (!weights || !weights->is_packable()) return std::nullopt;
  weights->apply(
      [&](Value* operand) { return ops::reshape(b, operand, {operand->dim(-2), operand->dim(-1)}); });
  weights->op.axis = weights->is_plain() ? 0 : weights->op.axis - value->rank() + 2;
  return weights;
}

Values integer_product(Builder& b, const Node& node, const Quantised& weights, const ops::FusedProduct& op) {
  const int column_axis = op.column_axis();
  const Dim& columns = weights.codes->dim(column_axis);
  if (!weights.has_bytes() || !weights.varies_only_along(column_axis)) return {};
  if (weights.codes->constant()->count() / columns.value() > kDeepestExact) return {};
  const std::optional<Quantised> x = quantised_source(b, node.inputs[0]);
  if (!x || !x->has_bytes() || !x->is_per_tensor()) return {};
  const auto flat = [&](Value* value) { return ops::reshape(b, value, {product(value->shape())}); };
  const Values operands{x->codes, weights.codes, ops::reshape(b, x->zeros, {}),
                        ops::expand(b, flat(weights.zeros), {columns}),
                        ops::apply(b, Fn::Mul, {flat(x->scales), flat(weights.scales)})};
  return b.add_all(op.clone(), ops::with_neutral_epilogue(b, operands, columns));
}

Values quantised_matmul(Builder& b, const Node& node) {
  if (node.as<ops::MatMul>() == nullptr || node.output()->dtype() != DType::F32) return {};
  const std::optional<Quantised> weights = matrix_source(b, node);
  if (!weights) return {};
  Values exact = integer_product(b, node, *weights, ops::Linear(ops::IntegerWeights()));
  if (!exact.empty()) return exact;

  const DType dtype = weights->codes->dtype();
  if (!is_integer(dtype) || bits_of(dtype) > 8 || weights->op.axis != 0) return {};
  if (weights->op.block == 0 && !weights->varies_only_along(1)) return {};
  if (weights->op.block % 8 != 0 || mod(node.inputs[1]->dim(-2), 8) != 0) return {};
  const Values operands{node.inputs[0], weights->codes, weights->scales,
                        ops::cast(b, weights->zeros, DType::F32)};
  return {b.add(ops::Linear(ops::WeightOnly{weights->op}),
                ops::with_neutral_epilogue(b, operands, weights->codes->dim(1)))};
}

/// Of one group, or with a channel in each and sums that fit float32.
Values quantised_convolution(Builder& b, const Node& node) {
  constexpr size_t kMostAxes = 3;
  const auto* conv = node.as<ops::Conv>();
  const auto* transposed = node.as<ops::ConvTranspose>();
  if (conv == nullptr && transposed == nullptr) return {};
  const ops::FusedConv op(conv != nullptr ? conv->window : transposed->window,
                          conv != nullptr ? conv->groups : transposed->groups, conv == nullptr,
                          ops::IntegerWeights());
  const bool is_depthwise = conv != nullptr && node.inputs[0]->dim(-1) == op.groups &&
                            node.output()->dim(-1) == op.groups &&
                            count_of(op.window.size) <= ops::IntegerWeights::kMostDepthwiseTaps;
  if ((op.groups != 1 && !is_depthwise) || op.window.size.size() > kMostAxes) return {};
  std::optional<Quantised> weights = quantised_source(b, node.inputs[1]);
  if (!weights || !weights->is_packable() || node.output()->dtype() != DType::F32) return {};
  if (op.transposed || op.groups != 1 || !ops::is_pointwise(op.window))
    return integer_product(b, node, *weights, op);
  weights->apply([&](Value* operand) {
    return ops::transpose(b, ops::reshape(b, operand, {operand->dim(0), operand->dim(1)}), {1, 0});
  });
  return integer_product(b, node, *weights, ops::Linear(ops::IntegerWeights()));
}

/// Whether no partial sum of a product of bytes with these weights can pass what float32 holds exactly.
bool sums_fit_float32(Builder& b, const Quantised& weights, const std::vector<int>& depth_axes,
                      const Dim& depth) {
  constexpr int64_t kMostWeight = (int64_t{1} << 24) / UINT8_MAX;
  if (less_equal(depth * UINT8_MAX, kMostWeight) == 1) return true;
  if (!weights.is_packable()) return false;
  Value* sizes = ops::apply(b, Fn::Abs, weights.op.decompose(b, weights.operands()));
  const Tensor* totals = ops::reduce(b, ops::Reduction::Sum, sizes, depth_axes)->constant();
  return totals != nullptr && std::ranges::max(to_reals(*totals)) <= kMostWeight;
}

/// An int32 product of bytes as one of float32 operands with a scale of 1: if float32 sums it exactly or,
/// where `may_round` the result, an integer kernel takes it. Else null.
Value* in_floats(Builder& b, const Node& product, bool may_round) {
  const bool is_conv = product.as<ops::Conv>() != nullptr;
  if ((!is_conv && product.as<ops::MatMul>() == nullptr) || product.output()->dtype() != DType::I32)
    return nullptr;
  const Value* right = product.inputs[1];
  const Dim depth = is_conv ? unbent::product(std::span(right->shape()).subspan(1)) : right->dim(-2);
  if (less_equal(depth, kDeepestExact) != 1) return nullptr;

  Values operands;
  std::optional<Quantised> source;
  for (Value* operand : product.inputs) {
    source = quantised_source(b, operand);
    if (!source || !source->has_bytes() || ops::uniform_value(source->scales) != 1.0) return nullptr;
    source->scales = ops::cast(b, source->scales, DType::F32);
    operands.push_back(b.add(source->op, source->operands()));
  }
  Value* plain = b.add_all(product.op, operands)[0];
  if (plain->producer == nullptr) return nullptr;
  const Values taken =
      is_conv ? quantised_convolution(b, *plain->producer) : quantised_matmul(b, *plain->producer);
  const Node* found = taken.empty() ? nullptr : taken[0]->producer;
  const bool has_kernel = found != nullptr && ops::format_of<ops::IntegerWeights>(*found->op) != nullptr;
  if (has_kernel && may_round) return taken[0];
  // A ByteMatMul is the quicker.
  if (!is_conv && !source->is_packable() && source->is_per_tensor()) return nullptr;
  std::vector<int> depth_axes(is_conv ? right->rank() - 1 : 1);
  std::iota(depth_axes.begin(), depth_axes.end(), is_conv ? 1 : right->rank() - 2);
  if (!sums_fit_float32(b, *source, depth_axes, depth)) return nullptr;
  // Floats can stay channels-first, and writing the sums takes longer than so few terms.
  constexpr int64_t kShallow = 64;
  return has_kernel && (!is_conv || less_equal(depth, kShallow) != 1) ? taken[0] : plain;
}

/// An int32 product that is cast to float32.
Values float_product(Builder& b, const Node& node) {
  if (node.as<ops::Map>() == nullptr || node.output()->dtype() != DType::F32) return {};
  const Term cast(node.output());
  Value* sums = cast.fn() == Fn::Cast ? cast[0].value() : nullptr;
  if (sums == nullptr || sums->dtype() != DType::I32 || sums->shape() != node.output()->shape()) return {};
  const Node* view = sums->producer != nullptr && sums->producer->op->is_view() ? sums->producer : nullptr;
  if (view != nullptr) sums = view->inputs[0];
  Value* result = sums->producer != nullptr ? in_floats(b, *sums->producer, true) : nullptr;
  if (result == nullptr) return {};
  return view != nullptr ? b.add_all(view->op, {result}) : Values{result};
}

/// A product of two dequantised tensors that no packed weights serve.
Values byte_product(Builder& b, const Node& node) {
  if (node.as<ops::MatMul>() == nullptr) return {};
  const DType dtype = node.output()->dtype();
  if (dtype != DType::I32 && less_equal(node.inputs[0]->dim(-1), kDeepestExact) != 1) return {};
  const std::optional<Quantised> x = quantised_source(b, node.inputs[0]);
  const std::optional<Quantised> y = quantised_source(b, node.inputs[1]);
  if (!x || !y || !x->has_bytes() || !y->has_bytes() || !x->is_per_tensor() || !y->is_per_tensor()) return {};
  Value* sums = b.add(ops::ByteMatMul(),
                      {x->codes, y->codes, ops::reshape(b, x->zeros, {}), ops::reshape(b, y->zeros, {})});
  Value* factor = ops::apply(b, Fn::Mul, {x->scales, y->scales});
  sums = ops::cast(b, sums, dtype);
  return {ops::uniform_value(factor) == 1.0 ? sums : ops::apply(b, Fn::Mul, {sums, factor})};
}

Values whole_convolution(Builder& b, const Node& node) {
  Value* result = node.as<ops::Conv>() != nullptr ? in_floats(b, node, false) : nullptr;
  return result != nullptr ? Values{ops::cast(b, result, DType::I32)} : Values();
}

/// An embedding table stays quantised if only the rows that are looked up are dequantised, and so does an
/// image that is upsampled.
Values gather_before_dequantising(Builder& b, const Node& node) {
  const auto* gather = node.as<ops::Gather>();
  std::optional<Quantised> table = gather != nullptr ? quantised_source(b, node.inputs[0]) : std::nullopt;
  if (!table || (table->codes->constant() == nullptr && !(table->is_per_tensor() && table->has_bytes())))
    return {};
  if (!table->is_plain() && table->op.axis == gather->axis) return {};
  Value* indices = node.inputs[1];
  table->apply([&, codes = table->codes](Value* operand) {
    if (operand == codes || operand->dim(gather->axis) != 1)
      return ops::gather(b, operand, indices, gather->axis);
    Dims shape = operand->shape();
    shape.insert(shape.erase(shape.begin() + gather->axis), indices->rank(), 1);
    return ops::reshape(b, operand, std::move(shape));
  });
  if (table->op.axis > gather->axis) table->op.axis += indices->rank() - 1;
  return {b.add(table->op, table->operands())};
}

Values decompose_dequantise(Builder& b, const Node& node) {
  return node.as<ops::Dequantise>() != nullptr ? node.op->decompose(b, node.inputs) : Values();
}

}  // namespace

void find_quantised_products(Rewriter& rewriter) {
  rewriter.apply({{"float product", float_product},
                  {"quantised matmul", quantised_matmul},
                  {"quantised convolution", quantised_convolution},
                  {"gather before dequantising", gather_before_dequantising}});
  rewriter.apply({{"byte product", byte_product}, {"whole convolution", whole_convolution}});
  rewriter.apply({{"decompose dequantise", decompose_dequantise}});
}

}  // namespace unbent::passes
