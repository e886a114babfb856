#include <algorithm>

#include "backends/cuda/attention_op.h"
#include "backends/cuda/lowering.h"
#include "backends/cuda/specialised.h"

namespace unbent::cuda {
namespace {

struct Described {
  AttentionForm form;
  Attention arguments;
};

/// How far the view's last element lies from its first.
int64_t reach_of(const View& view) {
  int64_t reach = 0;
  for (int axis = 0; axis < view.rank(); ++axis) reach += std::abs((view.dim(axis) - 1) * view.stride(axis));
  return reach;
}

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Node& node, Lowering& with) {
    static_assert(Attention::kQueryCosines == 1 + ops::Attention::kFirstBias + ops::Attention::kMostBiases);
    const auto& op = *node.as<AttentionOp>();
    const ops::Attention& plain = op.plain;
    order_ = plain.output_order(node.output()->rank());
    if (plain.causal_offset) causal_offset_ = with.sizes.scalar(*plain.causal_offset);
    stated_.form = {
        .kernel = op.rounding == Rounding::Half ? AttentionForm::kHalfTiles : AttentionForm::kFloatTiles,
        .width = known(node.inputs[1]->dim(-1)),
        .value_width = known(node.inputs[2]->dim(-1)),
        .queries = known(node.inputs[0]->dim(-2)),
        .keys = known(node.inputs[1]->dim(-2)),
        .is_causal = plain.causal_offset.has_value(),
        .is_cosine = plain.least_norm.has_value(),
        .is_capped = plain.soft_cap.has_value(),
        .zeroes_empty_rows = plain.zero_rows != ops::ZeroRows::None,
        .zeroes_nan_rows = plain.zero_rows == ops::ZeroRows::AnyNan,
        .query_pairs = op.query_pairs,
        .key_pairs = op.key_pairs,
        .interleaved = op.interleaved,
        .appends = op.appends};
    for (const bool replaces : plain.replaces)
      stated_.form.replacing |= static_cast<i32>(replaces) << stated_.form.biases++;
    stated_.arguments.causal_fill = plain.causal_fill;
    stated_.arguments.largest_factor = 1 / plain.least_norm.value_or(1);
    stated_.arguments.soft_cap = plain.soft_cap.value_or(0);
    for (int operand = Attention::kQ; operand < Attention::kFirstBias + stated_.form.biases; ++operand)
      roles_.push_back(operand);
    if (op.query_pairs != 0) roles_.insert(roles_.end(), {Attention::kQueryCosines, Attention::kQuerySines});
    if (op.key_pairs != 0) roles_.insert(roles_.end(), {Attention::kKeyCosines, Attention::kKeySines});
    if (op.appends) roles_.insert(roles_.end(), {Attention::kNewK, Attention::kNewV});
  }

  void run(Call& call) const override {
    constexpr int64_t kFewQueries = 4;
    const bool is_empty = call.output().count() == 0;
    const bool has_few = call.input(0).dim(-2) <= kFewQueries;
    const bool appends_first =
        stated_.form.appends != 0 && (is_empty || !has_few || new_keys(call) > kFewQueries);
    if (appends_first) append(call);
    if (is_empty) return;
    auto [form, a] = describe(call, false);
    if (appends_first) form.appends = form.key_pairs = 0;
    if (has_few) return attend_for_each_query(call, form, a);
    launch(call, {"attention_tiles", "attend_tiles", "AttentionForm", "Attention"}, form,
           a.batch.space.count * ceil_div(a.queries, AttentionForm::kTileQueries), a);
  }

  double flops(Call& call) const override {
    const Attention a = describe(call, false).arguments;
    return 2 * static_cast<double>(a.batch.space.count * a.queries) *
           static_cast<double>(a.keys * (a.width + a.value_width));
  }

 private:
  static int64_t new_keys(const Call& call) { return call.input(call.input_count() - 1).dim(-2); }

  void append(const Call& call) const {
    const auto [form, a] = describe(call, true);
    const AttentionForm appending{.room = form.room,
                                  .width = form.width,
                                  .value_width = form.value_width,
                                  .rank = form.rank,
                                  .is_large = form.is_large,
                                  .halves = form.halves,
                                  .adjacent = form.adjacent,
                                  .aligned = form.aligned,
                                  .key_pairs = form.key_pairs,
                                  .interleaved = form.interleaved,
                                  .appends = 1};
    launch(call, {"attention", "append_to_cache", "AttentionForm", "Attention"}, appending,
           a.batch.space.count * ceil_div(a.new_keys, Attention::kAppendedRows), a);
  }

  static void attend_for_each_query(const Call& call, AttentionForm form, Attention a) {
    // Several blocks share a long cache, if the GPU has room for them.
    constexpr int64_t kKeysOfBlock = 512;
    constexpr int64_t kEnoughBlocks = 256;
    const int64_t queries = a.batch.space.count * a.queries;
    form.kernel = AttentionForm::kOneQuery;
    a.parts = std::clamp<int64_t>(ceil_div(a.keys, kKeysOfBlock), 1, ceil_div(kEnoughBlocks, queries));
    std::optional<Temporary> partials;
    if (a.parts > 1)
      a.partials = partials.emplace(call, DType::U8, queries * a.parts * int64_t{sizeof(Attention::Partial)})
                       .as<Attention::Partial>();
    launch(call, {"attention", "attend_one_query", "AttentionForm", "Attention"}, form, queries * a.parts, a);
    if (partials) launch(call, {"attention", "join_parts", "AttentionForm", "Attention"}, form, queries, a);
  }

  /// The batch is that of the result, or with `only_caches` that of the keys.
  Described describe(const Call& call, bool only_caches) const {
    const View& out = call.output();
    const size_t rows = order_.size() - 2;
    Strides shape;
    Strided operands[Attention::kOperands] = {{out.data}};
    const View* views[Attention::kOperands] = {&out};
    for (int axis = 0; axis < out.rank(); ++axis) {
      shape[order_[axis]] = out.dim(axis);
      operands[Attention::kOut].strides[order_[axis]] = out.stride(axis);
    }
    for (size_t i = 0; i < roles_.size(); ++i)
      operands[roles_[i]] = strided(*(views[roles_[i]] = &call.input(i)));
    auto [form, a] = stated_;
    a.batch = walk_of((only_caches ? call.input(1).shape() : Extents(shape)).first(rows), operands);
    a.queries = call.input(0).dim(-2);
    a.keys = call.input(1).dim(-2);
    a.new_keys = form.appends != 0 ? new_keys(call) : 0;
    a.width = call.input(1).dim(-1);
    a.value_width = out.dim(-1);
    // Past these it hides all or nothing, and within them it fits an index.
    if (causal_offset_) a.causal_offset = std::clamp(call.size(*causal_offset_), -a.queries, a.keys);
    const int64_t width = std::max(a.width, a.value_width);
    form.room = width > 64 ? 128 : width > 32 ? 64 : 32;
    form.rank = static_cast<i32>(a.batch.space.rank);
    // With room for the tiles that pass the ends.
    constexpr int64_t kLarge = 1 << 30;
    form.is_large = std::max({a.batch.space.count, a.queries, a.keys}) > kLarge;
    for (int i = 0; i < Attention::kOperands; ++i) {
      if (views[i] == nullptr) continue;
      a.matrices[i] = {operands[i].strides[rows], operands[i].strides[rows + 1]};
      form.is_large |= static_cast<i32>(reach_of(*views[i]) > kLarge);
      note_layout(form, a, i, *views[i]);
    }
    return {form, a};
  }

  static void note_layout(AttentionForm& form, const Attention& a, int operand, const View& view) {
    const Element element = element_of(view.dtype());
    form.halves |= static_cast<i32>(element == kHalf) << operand;
    if (a.matrices[operand].column_stride != 1) return;
    form.adjacent |= 1 << operand;
    const bool is_bias = operand >= Attention::kFirstBias && operand < Attention::kQueryCosines;
    // Or the form would change with each length.
    if (is_bias && form.keys == 0) return;
    const int count = is_bias ? 2 : 8;
    int64_t strides = a.matrices[operand].row_stride;
    for (const i64 stride : a.batch.arrays[operand].strides) strides |= stride;
    form.aligned |=
        static_cast<i32>(view.dim(-1) % count == 0 && is_aligned(view.data, strides, element, count))
        << operand;
  }

  std::vector<int> order_;
  /// Which operand each input is.
  std::vector<int> roles_;
  std::optional<Scalar> causal_offset_;
  Described stated_{};
};

}  // namespace

Lowered lower_attention(const Node& node, Lowering& with) {
  const Value* q = node.inputs[0];
  return {.kernel = std::make_unique<AttentionKernel>(node, with),
          .inputs = operands_of(node),
          .name = fmt::format("attention {}x{}x{}", to_string(q->dim(-2)), to_string(node.inputs[1]->dim(-2)),
                              to_string(q->dim(-1)))};
}

}  // namespace unbent::cuda
