// Products of two run-time operands.

#include <algorithm>

#include "backends/cuda/lowering.h"

namespace unbent::cuda {
namespace {

double product_flops(const Call& call) {
  return 2 * static_cast<double>(call.output().count()) * static_cast<double>(call.input(0).dim(-1));
}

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
        rounding_(with.rounding),
        timings_(with.timings) {}

  void run(Call& call) const override {
    // A new shape costs cuBLASLt's heuristic longer than such a product takes.
    constexpr double kSmall = 1 << 17;
    const View& out = call.output();
    if (out.dtype() == DType::F32 && product_flops(call) > kSmall && run_in_library(call)) return;
    Strided operands[] = {strided(call.input(0)), strided(call.input(1))};
    const int rows = out.rank() - 2;
    Product product{
        .out = out.data, .rows = out.dim(-2), .columns = out.dim(-1), .depth = call.input(0).dim(-1)};
    Strides squares;
    std::ranges::copy(out.shape(), squares.begin());
    for (const int side : {0, 1}) {
      product.side_strides[side] = std::exchange(operands[side].strides[rows + side], 0);
      product.depth_strides[side] = std::exchange(operands[side].strides[rows + 1 - side], 0);
      squares[rows + side] = ceil_div(squares[rows + side], Product::kSide);
    }
    product.walk = walk_of(Extents(squares).first(out.rank()), operands);
    stream_of(call).launch(*plain_, for_threads(product.walk.space.count), bytes_of(product));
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

Lowered lower_matmul(const Node& node, Lowering& with) {
  return {.kernel = std::make_unique<MatMulKernel>(node.output()->dtype(), with),
          .inputs = operands_of(node),
          .name = "matmul"};
}

}  // namespace unbent::cuda
