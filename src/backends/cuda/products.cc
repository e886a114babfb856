#include <algorithm>

#include "backends/cuda/fused.h"

namespace unbent::cuda {
namespace {

double product_flops(const Call& call) {
  return 2 * static_cast<double>(call.output().count()) * static_cast<double>(call.input(0).dim(-1));
}

/// As [columns, depth], with each row aligned to 16 bytes even as float16.
Tensor arrange_weights(std::span<Value* const> parts, int64_t columns, const float* scale) {
  const int64_t depth = parts[0]->dim(0).value();
  const int64_t stride = round_up(depth, 8);
  Tensor arranged = Tensor::zeros(DType::F32, {columns, stride});
  auto* row = arranged.data<float>();
  for (const Value* part : parts) {
    const Tensor source = part->constant()->transposed(std::array{1, 0}).dense();
    for (int64_t column = 0; column < source.shape()[0]; ++column, ++scale, row += stride) {
      for (int64_t k = 0; k < depth; ++k) row[k] = source.data<float>()[column * depth + k] * *scale;
    }
  }
  return arranged;
}

class LinearKernel final : public Kernel {
 public:
  LinearKernel(std::shared_ptr<const FusedWeights> constants, LoweredEpilogue epilogue, const Lowering& with)
      : constants_(std::move(constants)),
        epilogue_(std::move(epilogue)),
        rounding_(with.rounding),
        timings_(with.timings) {}

  void run(Call& call) const override {
    // Reading the weights is then all the cost, and one kernel does the whole epilogue.
    constexpr int64_t kFewRows = 8;
    const View& x = call.input(0);
    if (call.output().count() == 0) return;
    if (x.row_count() <= kFewRows || x.count() == 0) return run_few_rows(call);
    if (x.dtype() == constants_->weights.dtype()) return run_many_rows(call, x);
    const Temporary converted(call, constants_->weights.dtype(), x.shape());
    stream_of(call).convert(x, converted);
    run_many_rows(call, converted);
  }

  double flops(Call& call) const override { return product_flops(call); }

 private:
  void run_few_rows(const Call& call) const {
    const View& x = call.input(0);
    const Tensor& weights = constants_->weights;
    const FewRows product{floats_of(x),
                          x.row_stride(),
                          {weights.data(), weights.dtype() == DType::F16},
                          weights.shape()[1],
                          floats_of(call.output()),
                          x.row_count(),
                          weights.shape()[0],
                          x.dim(-1),
                          epilogue_.bind(call, constants_->bias)};
    stream_of(call).launch(Builtin::FewRows,
                           for_warps(product.columns * ceil_div(product.rows, FewRows::kRows)), product);
  }

  void run_many_rows(const Call& call, const View& x) const {
    const View& out = call.output();
    const Tensor& weights = constants_->weights;
    const Gemm gemm{.rows = x.row_count(),
                    .columns = out.dim(-1),
                    .depth = x.dim(-1),
                    .rounding = rounding_,
                    .left = {x.data, x.row_stride()},
                    .right = {weights.data(), weights.shape()[1], 1},
                    .out = floats_of(out)};
    if (multiply_with_epilogue(call, gemm)) return;
    multiply(call, gemm, timings_.get()) ? epilogue_.finish(call, out, constants_->bias) : run_few_rows(call);
  }

  /// cuBLASLt's ReLU makes no promise about NaN, and its GELU is a coarse tanh form.
  bool multiply_with_epilogue(const Call& call, Gemm gemm) const {
    const bool is_half = gemm.out.is_half != 0;
    ops::Epilogue covered;
    if (rounding_ == Rounding::Half && epilogue_.stated.activation == ops::Activation::GeluTanh) {
      covered.activation = ops::Activation::GeluTanh;
      gemm.has_gelu_tanh = 1;
    } else if (epilogue_.stated.has_residual && !is_half) {
      covered.has_residual = true;
      gemm.residual = call.input(call.input_count() - 1).data;
    }
    gemm.bias = (is_half ? constants_->half_bias : constants_->bias).data();
    return epilogue_.stated == covered && multiply(call, gemm, timings_.get());
  }

  std::shared_ptr<const FusedWeights> constants_;
  LoweredEpilogue epilogue_;
  Rounding rounding_;
  std::shared_ptr<TimingCache> timings_;
};

/// The matrices of a MatMul's operand, if cuBLASLt can read them where they lie.
std::optional<Gemm::Matrix> as_operand(const View& view, Extents batch) {
  const Arrays<1> walk = walk_of(batch, {strided(view)});
  const int64_t batch_stride = walk.arrays[0].strides[0];
  if (walk.space.rank > 1 || batch_stride < 0) return std::nullopt;
  for (const int inner : {-1, -2}) {
    const int outer = -3 - inner;
    const int64_t stride = view.dim(outer) == 1 ? view.dim(inner) : view.stride(outer);
    if ((view.dim(inner) == 1 || view.stride(inner) == 1) && stride >= view.dim(inner))
      return Gemm::Matrix{view.data, stride, inner == -2, batch_stride};
  }
  return std::nullopt;
}

class MatMulKernel final : public Kernel {
 public:
  MatMulKernel(DType dtype, Lowering& with)
      : plain_(with.module.add(
            {"products", "Product", fmt::format("product<{}>(arguments)", type_name(dtype))})),
        rounding_(with.rounding == Rounding::Tf32 ? Rounding::Tf32 : Rounding::None),
        timings_(with.timings) {}

  void run(Call& call) const override {
    // A new shape costs cuBLASLt's heuristic longer than such a product takes.
    constexpr double kSmall = 1 << 17;
    const View& out = call.output();
    if (out.dtype() == DType::F32 && product_flops(call) > kSmall && run_in_library(call)) return;
    Strided operands[] = {strided(call.input(0)), strided(call.input(1))};
    Product product{.out = out.data, .depth = call.input(0).dim(-1)};
    product.depth_strides[0] = std::exchange(operands[0].strides[out.rank() - 1], 0);
    product.depth_strides[1] = std::exchange(operands[1].strides[out.rank() - 2], 0);
    product.walk = walk_of(out.shape(), operands);
    stream_of(call).launch(*plain_, for_threads(out.count()), bytes_of(product));
  }

  double flops(Call& call) const override { return product_flops(call); }

 private:
  bool run_in_library(const Call& call) const {
    const View& out = call.output();
    const Extents batch = out.shape().first(out.rank() - 2);
    std::optional<Temporary> copies[2];
    const auto operand = [&](size_t side) {
      const View& view = call.input(side);
      if (const std::optional<Gemm::Matrix> in_place = as_operand(view, batch)) return *in_place;
      Strides shape;
      std::ranges::copy(view.shape().last(2), std::ranges::copy(batch, shape.begin()).out);
      LocalView repeated(view.dtype(), view.rank());
      repeated.set_layout(shape.data(), strided(view).strides.data());
      repeated.data = view.data;
      stream_of(call).copy(repeated, copies[side].emplace(call, view.dtype(), repeated.shape()));
      return as_operand(*copies[side], batch).value();
    };
    return multiply(call,
                    {out.dim(-2), out.dim(-1), call.input(0).dim(-1), count_of(batch), rounding_, operand(0),
                     operand(1), floats_of(out)},
                    timings_.get());
  }

  std::shared_ptr<const Function> plain_;
  Rounding rounding_;
  std::shared_ptr<TimingCache> timings_;
};

}  // namespace

Lowered lower_linear(const Node& node, Lowering& with) {
  const auto& op = *node.as<ops::Linear>();
  const int64_t columns = node.output()->dim(-1).value();
  auto constants = upload_weights(node, op.epilogue, with, "linear", [&](const float* scale) {
    return arrange_weights(op.weights(node.inputs), columns, scale);
  });
  const LoweredEpilogue epilogue(op.epilogue);
  Lowered lowered{.inputs = {{node.inputs[0], Layout::Rows}}};
  epilogue.add_operands(node, lowered.inputs);
  lowered.name = fmt::format("linear{} {}x{} {}", constants->weights.dtype() == DType::F16 ? "_fp16" : "",
                             node.inputs[1]->dim(0).value(), columns, op.attributes());
  lowered.kernel = std::make_unique<LinearKernel>(std::move(constants), epilogue, with);
  return lowered;
}

Lowered lower_matmul(const Node& node, Lowering& with) {
  return {.kernel = std::make_unique<MatMulKernel>(node.output()->dtype(), with),
          .inputs = operands_of(node),
          .name = "matmul"};
}

}  // namespace unbent::cuda
