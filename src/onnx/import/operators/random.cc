#include "ops/random.h"

#include <algorithm>

#include "base/elements.h"
#include "onnx/import/importer.h"
#include "onnx/import/operators/reading.h"
#include "ops/norms.h"

namespace unbent::onnx {
namespace {

using Distribution = ops::Random::Distribution;

/// The node's own, or else the session's, which each node turns into another.
std::optional<uint32_t> seed_of(const Context& c) {
  if (c.has("seed")) return static_cast<uint32_t>(truncate_to(DType::I64, c.real("seed")));
  const std::optional<uint64_t> shared = c.importer().model().seed;
  if (!shared) return std::nullopt;
  const uint64_t both[] = {*shared, static_cast<uint64_t>(std::ranges::max(c.node().outputs))};
  return static_cast<uint32_t>(digest_of(both, sizeof both).low);
}

/// In float64 only if that is the dtype that the numbers serve.
Expr draw(const Context& c, Distribution distribution, DType dtype, Dims shape) {
  const std::optional<uint32_t> seed = seed_of(c);
  return {c.b,
          c.b.add(ops::Random(distribution, dtype == DType::F64 ? dtype : DType::F32, std::move(shape), seed),
                  {})};
}

/// The shape and dtype are those of the input, if there is one.
template <Distribution kDistribution>
void random(Context& c) {
  const bool like = c.op_type().ends_with("Like");
  const Shape& stated = c.integers("shape");
  const DType dtype = c.dtype("dtype", like ? c.input(0)->dtype() : DType::F32);
  const Expr x =
      draw(c, kDistribution, dtype, like ? c.input(0)->shape() : Dims(stated.begin(), stated.end()));
  constexpr bool kNormal = kDistribution == Distribution::Normal;
  const double shift = c.real(kNormal ? "mean" : "low", 0);
  const double scale = kNormal ? c.real("scale", 1) : c.real("high", 1) - shift;
  const Expr y = scale == 1 && shift == 0 ? x : x * scale + shift;
  c.set_output(y.to(dtype));
}

void bernoulli(Context& c) {
  const Expr chance = input(c, 0);
  const Expr draws = draw(c, Distribution::Uniform, chance->dtype(), chance->shape());
  c.set_output((draws < chance.to(draws->dtype())).to(c.dtype("dtype", chance->dtype())));
}

void multinomial(Context& c) {
  const Expr logits = input(c, 0, 2).floated();
  const Expr weights = logits.with(c.b.add(ops::Softmax(1), {logits})).to(DType::F32);
  const Expr draws =
      draw(c, Distribution::Uniform, DType::F64, {logits->dim(0), positive(c, "sample_size", 1)});
  c.set_output(draws.with(c.b.add(ops::PickClasses(), {weights, draws})).to(c.dtype("dtype", DType::I32)));
}

void dropout(Context& c) {
  const Expr x = input(c, 0);
  if (!c.has_input(2) || !c.decide(c.size(2))) {
    const DType mask = c.opset() < 10 ? x->dtype() : DType::Bool;
    return c.set_outputs({x, x.with(ops::scalar(c.b, mask, 1)).expand(x->shape())});
  }
  const Expr draws =
      c.has("seed")
          ? x.with(c.b.add(ops::RandomTwister(x->shape(), static_cast<uint32_t>(c.integer("seed"))), {}))
          : draw(c, Distribution::Uniform, x->dtype(), x->shape());
  const Expr ratio = c.has_input(1) ? scalar_input(c, 1).to(draws->dtype()) : ExprOrNumber(0.5).beside(draws);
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
