// Products with constant weights: which kernel takes one, and how much of the work around it.

#include "backends/cuda/epilogue.h"
#include "backends/cuda/layer_op.h"
#include "backends/cuda/row_pass.h"

namespace unbent::cuda {
namespace {

/// About one for each multiprocessor of a large GPU.
constexpr int64_t kEnoughBlocks = 96;
/// Of a tile that holds whole rows, if there are enough such tiles.
constexpr int kWholeRows = 64;

enum class Way : uint8_t { FewRows, Tiles, Library };

struct LoweredProduct {
  const PackedConstants& constants() const { return epilogue.constants(); }
  const WeightsForm& weights() const { return constants().form; }
  bool has_bytes() const { return weights().format == WeightsForm::kBytes; }

  StageForm form(i32 out) const { return {weights(), epilogue.form(out)}; }
  Stage bind(const Call& call) const { return {constants().bind(), epilogue.bind(call)}; }

  /// Whether cuBLASLt does the whole epilogue. Its ReLU makes no promise about NaN, and its GELU is a coarse
  /// tanh form.
  bool suits_library(i32 out) const {
    ops::Epilogue covered;
    if (rounding == Rounding::Half && epilogue.stated().activation == ops::Activation::GeluTanh) {
      covered.activation = ops::Activation::GeluTanh;
    } else {
      covered.has_residual = epilogue.stated().has_residual && out == kFloat;
    }
    return epilogue.stated() == covered && (rounding == Rounding::Half || out == kFloat);
  }

  LoweredEpilogue epilogue;
  Rounding rounding;
  /// For bytes: where the zero point of x, and then the factors, are among the Call's inputs.
  size_t first_input = 0;
};

bool fills_the_gpu(int64_t rows) { return rows >= kEnoughBlocks * kWholeRows; }

bool tile_takes_norm(const RowPass& after) {
  return after.has_norm() && (after.form.length <= LayerOp::kWidestPair || fills_the_gpu(after.rows.count));
}

Way way_for(const LoweredProduct& product, const RowPass& before, const RowPass& after) {
  constexpr int64_t kFewRows = 8;
  // From here on, cuBLASLt's quicker instructions should make up for one more pass over the rows.
  constexpr int64_t kDeep = 1024;
  if (product.has_bytes()) return Way::Tiles;
  if (before.rows.count <= kFewRows || product.weights().depth == 0) return Way::FewRows;
  if (product.rounding != Rounding::Half) return Way::Library;
  if (product.weights().has_codes() || tile_takes_norm(after)) return Way::Tiles;
  const bool gets_halves = before.has_norm() || (before.form.x == kHalf && !before.has_map());
  const bool is_one_launch = gets_halves && product.suits_library(after.has_norm() ? kFloat : after.form.out);
  return is_one_launch || product.weights().depth > kDeep ? Way::Library : Way::Tiles;
}

FewRowsForm few_rows_form(const RowPass& before) {
  FewRowsForm form{.before = before.packed_form(), .rows = before.rows.count == 1 ? 1 : 4};
  form.stage.weights.depth = before.form.length;
  if (!form.prepares())
    form.before.pack = is_aligned(before.rows.x, before.rows.x_stride, before.form.x, 8) ? 8 : 1;
  return form;
}

bool does_its_own(Way way, const LoweredProduct& product, const RowPass& before) {
  const auto& [form, rows] = before;
  if (way == Way::FewRows) return few_rows_form(before).block().shared_bytes <= kMostSharedBytes / 2;
  if (before.has_norm()) return false;
  if (way == Way::Library)
    return !before.has_map() && (form.x == kHalf) == (product.rounding == Rounding::Half) &&
           rows.x_stride >= rows.length;
  return form.segments != 0 && is_aligned(rows.x, rows.x_stride, form.x, 16) &&
         (!before.has_map() || is_aligned(nullptr, form.length / form.segments, form.x, 16));
}

/// Rows and columns: the largest tile of which there are enough.
std::pair<int, int> tile_for(int64_t rows, int columns) {
  int widest = 128;
  for (const int width : {96, 64})
    widest = round_up(columns, width) < round_up(columns, widest) ? width : widest;
  for (const auto& [down, across] : {std::pair(128, widest), std::pair(64, 64)}) {
    if (ceil_div(rows, down) * ceil_div(columns, across) >= kEnoughBlocks)
      return {down, columns <= 32 ? 32 : across};
  }
  return {32, 32};
}

void run_tiles(const Call& call, const LoweredProduct* hidden, const LoweredProduct& product,
               const RowPass& before, const RowPass& after) {
  const int64_t rows = before.rows.count;
  const int columns = product.weights().columns;
  TilesForm form{.before = before.form,
                 .stage = product.form(after.has_norm() ? kFloat : after.form.out),
                 .after = after.packed_form(product.epilogue.packs(call, columns))};
  Layer layer{.before = before.rows, .stage = product.bind(call), .after = after.rows};
  std::tie(form.rows, form.columns) =
      hidden != nullptr || after.has_norm()
          ? std::pair<int, int>(fills_the_gpu(rows) ? kWholeRows : 32, round_up(columns, 32))
          : tile_for(rows, columns);
  if (hidden != nullptr) {
    form.hidden = hidden->form(kHalf);
    layer.hidden = hidden->bind(call);
  }
  if (product.has_bytes()) {
    const View& factors = call.input(product.first_input + 1);
    layer.zero = call.input(product.first_input).data;
    layer.factors = factors.as<float>();
    layer.factor_stride = strided(factors).strides[0];
  }
  launch(call, {"product_tiles", "multiply_tiles", "TilesForm", "Layer"}, form,
         ceil_div(rows, form.rows) * ceil_div(columns, form.columns), layer);
}

void run_few_rows(const Call& call, const LoweredProduct& product, const RowPass& before, const View& out) {
  FewRowsForm form = few_rows_form(before);
  form.out = element_of(out.dtype());
  form.stage = product.form(form.out);
  launch(call, {"products", "few_rows", "FewRowsForm", "Layer"}, form,
         for_warps(form.stage.weights.columns) * ceil_div(before.rows.count, form.rows),
         Layer{.before = before.rows, .stage = product.bind(call), .after = {.out = out.data}});
}

/// False, with nothing written, if cuBLASLt has no algorithm for it.
bool run_in_library(const Call& call, const LoweredProduct& product, const Rows& x, const View& out,
                    TimingCache* timings) {
  const WeightsForm& weights = product.weights();
  const PackedConstants& constants = product.constants();
  Gemm gemm{.rows = x.count,
            .columns = weights.columns,
            .depth = weights.depth,
            .rounding = product.rounding,
            .left = {x.x, x.x_stride},
            .right = {constants.weights.data(), constants.weights.shape()[1], 1},
            .out = floats_of(out)};
  std::optional<Temporary> widened;
  if (weights.has_codes()) {
    widened.emplace(call, DType::F32, gemm.columns * gemm.depth);
    launch(call, {"products", "widen_codes", "WeightsForm", "Widening"}, weights,
           for_threads(widened->count() / 8), Widening{constants.bind(), widened->as<float>()});
    gemm.right = {widened->data, gemm.depth, 1};
  }
  if (product.suits_library(element_of(out.dtype()))) {
    Gemm whole = gemm;
    whole.bias = (out.dtype() == DType::F16 ? constants.half_bias : constants.bias).data();
    whole.has_gelu_tanh = product.epilogue.stated().activation == ops::Activation::GeluTanh;
    whole.residual = product.epilogue.bind(call).residual;
    if (multiply(call, whole, timings)) return true;
  }
  // A sum may be past float16's range where its activation is not.
  std::optional<Temporary> own_sums;
  const View& sums = out.dtype() == DType::F32 ? out : own_sums.emplace(call, DType::F32, out.shape());
  gemm.out = floats_of(sums);
  if (!multiply(call, gemm, timings)) return false;
  product.epilogue.finish(call, sums, out);
  return true;
}

/// Does the work of `before` in a launch of its own, unless the product's kernel can. Gives what is left of
/// it.
RowPass prepare(const Call& call, Way way, const LoweredProduct& product, RowPass before,
                std::optional<Temporary>& room) {
  if (does_its_own(way, product, before)) return before;
  const DType dtype = product.has_bytes()                  ? call.input(0).dtype()
                      : product.rounding == Rounding::Half ? DType::F16
                                                           : DType::F32;
  before
      .write(room.emplace(call, dtype,
                          std::array<int64_t, 2>{before.rows.count, round_up(before.rows.length, 16)}))
      .run(call);
  return RowPass::plain(before.rows.count, before.form.length).read(*room);
}

class LayerKernel final : public Kernel {
 public:
  LayerKernel(LoweredRows before, std::vector<LoweredProduct> products, LoweredRows after,
              const Lowering& with)
      : before_(before), products_(std::move(products)), after_(after), timings_(with.timings) {}

  void run(Call& call) const override {
    const View& out = call.output();
    if (out.count() == 0) return;
    const int64_t rows = out.row_count();
    const LoweredProduct& first = products_.front();
    const RowPass before = before_.bind(call, rows, first.weights().depth).read(call.input(0));
    const RowPass after = after_.bind(call, rows, out.dim(-1)).write(out);
    if (products_.size() == 1) return run_product(call, first, before, after, out);
    if (fills_the_gpu(rows)) {
      std::optional<Temporary> prepared;
      return run_tiles(call, &first, products_[1], prepare(call, Way::Tiles, first, before, prepared), after);
    }
    const i32 width = first.weights().columns;
    const Temporary hidden(call, DType::F16, std::array<int64_t, 2>{rows, width});
    run_product(call, first, before, RowPass::plain(rows, width).write(hidden), hidden);
    run_product(call, products_[1], RowPass::plain(rows, width).read(hidden), after, out);
  }

  double flops(Call& call) const override {
    double weights = 0;
    for (const LoweredProduct& product : products_)
      weights += static_cast<double>(product.weights().depth) * product.weights().columns;
    return 2 * weights * static_cast<double>(call.output().row_count());
  }

 private:
  /// `after` writes `out`.
  void run_product(const Call& call, const LoweredProduct& product, RowPass before, RowPass after,
                   const View& out) const {
    const Way way = way_for(product, before, after);
    if (after.has_norm() && !(way == Way::Tiles && tile_takes_norm(after))) {
      const Temporary sums(call, DType::F32, out.shape());
      run_product(call, product, before, RowPass::plain(after.rows.count, after.form.length).write(sums),
                  sums);
      return after.read(sums).run(call);
    }
    std::optional<Temporary> prepared;
    before = prepare(call, way, product, before, prepared);
    if (way == Way::Tiles) return run_tiles(call, nullptr, product, before, after);
    if (way == Way::FewRows || !run_in_library(call, product, before.rows, out, timings_.get()))
      run_few_rows(call, product, before, out);
  }

  LoweredRows before_;
  std::vector<LoweredProduct> products_;
  LoweredRows after_;
  std::shared_ptr<TimingCache> timings_;
};

}  // namespace

Lowered lower_layer(const Node& node, Lowering& with) {
  const auto& op = *node.as<LayerOp>();
  Lowered lowered{.inputs = {{node.inputs[0], Layout::Rows}}};
  std::span<Value* const> rest = std::span(node.inputs).subspan(1);
  const auto take = [&](size_t count) { return std::exchange(rest, rest.subspan(count)).first(count); };
  const std::span<Value* const> before_operands = take(op.before.operand_count());
  lowered.name = op.before.norm ? "norm, " : op.before.map != RowOp::Map::None ? "gather_rows, " : "";
  std::vector<LoweredProduct> products;
  for (const auto& [linear, rounding, operand_count] : op.products) {
    Values operands{node.inputs[0]};
    std::ranges::copy(take(operand_count), std::back_inserter(operands));
    const LoweredEpilogue epilogue(linear.epilogue, pack_linear(linear, operands, rounding, with), operands,
                                   lowered.inputs);
    const LoweredProduct& product = products.emplace_back(epilogue, rounding, lowered.inputs.size());
    if (product.has_bytes())
      lowered.inputs.insert(lowered.inputs.end(), {{operands[ops::IntegerWeights::kZero]},
                                                   {operands[ops::IntegerWeights::kFactors]}});
    lowered.name += fmt::format("{}linear{} {}x{} {}", products.size() > 1 ? ", " : "",
                                rounding == Rounding::Half ? "_fp16" : "", product.weights().depth,
                                product.weights().columns, linear.attributes());
  }
  const LoweredRows before(op.before, products.front().weights().depth, before_operands, lowered.inputs);
  const LoweredRows after(op.after, products.back().weights().columns, rest, lowered.inputs);
  lowered.name += op.after.norm ? ", norm" : "";
  lowered.kernel = std::make_unique<LayerKernel>(before, std::move(products), after, with);
  return lowered;
}

}  // namespace unbent::cuda
