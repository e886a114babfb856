#include "ops/random.h"

#include "base/elements.h"
#include "onnx/import/operators/reading.h"
#include "ops/norms.h"

namespace unbent::onnx {
namespace {

using Distribution = ops::Random::Distribution;

Expr draw(const Context& c, Distribution distribution, Dims shape) {
  std::optional<uint32_t> seed;
  if (c.has("seed")) {
    seed = static_cast<uint32_t>(c.op_type() == "Dropout" ? c.integer("seed")
                                                          : truncate_to(DType::I64, c.real("seed")));
  }
  return {c.b, c.b.add(ops::Random(distribution, std::move(shape), seed), {})};
}

/// The shape and dtype are those of the input, if there is one.
template <Distribution kDistribution>
void random(Context& c) {
  const bool like = c.op_type().ends_with("Like");
  const Shape& stated = c.integers("shape");
  const Expr x = draw(c, kDistribution, like ? c.input(0)->shape() : Dims(stated.begin(), stated.end()));
  const double low = c.real("low", 0);
  const Expr y = kDistribution == Distribution::Normal ? x * c.real("scale", 1) + c.real("mean", 0)
                                                       : x * (c.real("high", 1) - low) + low;
  c.set_output(y.to(c.dtype("dtype", like ? c.input(0)->dtype() : DType::F32)));
}

void bernoulli(Context& c) {
  const Expr chance = input(c, 0);
  c.set_output((draw(c, Distribution::Uniform, chance->shape()) < chance.to(DType::F64))
                   .to(c.dtype("dtype", chance->dtype())));
}

/// An outcome is the number of cumulative probabilities that a uniform draw reaches.
void multinomial(Context& c) {
  const Expr logits = input(c, 0, 2).to(DType::F64);
  const Expr cumulative =
      logits.with(c.b.add(ops::PrefixScan(ops::Reduction::Sum, 1), {c.b.add(ops::Softmax(1), {logits})}));
  const Expr draws = draw(c, Distribution::Uniform, {logits->dim(0), positive(c, "sample_size", 1), 1});
  const Expr reached = cumulative.slice(1, 0, logits->dim(1) - 1).unsqueeze(1) <= draws;
  c.set_output(reached.to(DType::I64).sum({2}).squeeze(2).to(c.dtype("dtype", DType::I32)));
}

void dropout(Context& c) {
  const Expr x = input(c, 0);
  if (!c.has_input(2) || !c.decide(c.size(2))) {
    const DType mask = c.opset() < 10 ? x->dtype() : DType::Bool;
    return c.set_outputs({x, x.with(ops::scalar(c.b, mask, 1)).expand(x->shape())});
  }
  const Expr draws = draw(c, Distribution::Uniform, x->shape());
  const Expr ratio = c.has_input(1) ? scalar_input(c, 1).to(DType::F64) : ExprOrNumber(0.5).beside(draws);
  const Expr kept = draws >= ratio;
  const Expr scale = (1.0 / (1 - ratio)).to(x.widened()->dtype());
  c.set_outputs({where(kept, x.widened() * scale, 0).to(x->dtype()), kept});
}

constexpr Operator kTable[] = {
    {"Bernoulli", bernoulli, {1, "dtype seed"}},
    {"Dropout", dropout, {3, "seed"}},
    {"Multinomial", multinomial, {1, "dtype sample_size seed"}},
    {"RandomNormal", random<Distribution::Normal>, {0, "dtype mean scale seed shape"}},
    {"RandomNormalLike", random<Distribution::Normal>, {1, "dtype mean scale seed"}},
    {"RandomUniform", random<Distribution::Uniform>, {0, "dtype high low seed shape"}},
    {"RandomUniformLike", random<Distribution::Uniform>, {1, "dtype high low seed"}},
};

}  // namespace

Operators random_operators() { return kTable; }

}  // namespace unbent::onnx
