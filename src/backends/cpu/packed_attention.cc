// Attention over packed rows: the usual kernel, on each sequence in turn.

#include <algorithm>

#include "backends/cpu/attention.h"
#include "base/memory.h"
#include "ops/packed_rows.h"

namespace unbent::cpu {
namespace {

/// Of one sequence.
struct KeptRows {
  KeptRows(const View& all_places, int64_t index)
      : index(index), places(all_places.as<int64_t>() + index * all_places.dim(1), all_places.dim(1)) {
    for (int64_t position = 0; position < std::ssize(places); ++position) {
      if (places[position] < 0) continue;
      if (count++ == 0) first_position = position;
      has_holes = position - first_position >= count;
    }
  }

  int64_t index;
  std::span<const int64_t> places;
  int64_t first_position = 0;
  int64_t count = 0;
  bool has_holes = false;
};

/// A copy of a bias for the kept rows of a sequence that has holes.
class GatheredBias {
 public:
  GatheredBias(const kernels::Attention& attention, const kernels::Matrices& bias, const KeptRows& sequence,
               bool packs_queries)
      : rank_(attention.batch.size()), memory_(lay_out(attention, bias) * sizeof(float)) {
    const Scratch list(sequence.count * sizeof(int64_t));
    auto* positions = list.as<int64_t>();
    for (int64_t position = 0, found = 0; found < sequence.count; ++position) {
      if (sequence.places[position] >= 0) positions[found++] = position;
    }
    auto* to = memory_.as<float>();
    for (int64_t matrix = 0; matrix < count_of(Extents(shape_).first(rank_)); ++matrix) {
      const float* from = bias.data;
      for (int64_t axis = rank_ - 1, rest = matrix; axis >= 0; rest /= shape_[axis--])
        from += rest % shape_[axis] * bias.strides[axis];
      for (int64_t query = 0; query < shape_[rank_]; ++query) {
        const float* row = from + (packs_queries ? positions[query] : query) * bias.strides[rank_];
        for (int64_t key = 0; key < shape_[rank_ + 1]; ++key)
          *to++ = row[positions[key] * bias.strides[rank_ + 1]];
      }
    }
  }

  kernels::Matrices matrices() const { return {memory_.as<float>(), strides_.data()}; }

 private:
  /// What broadcasts is copied once. Gives the number of elements.
  int64_t lay_out(const kernels::Attention& attention, const kernels::Matrices& bias) {
    std::ranges::copy(attention.batch, shape_.begin());
    shape_[rank_] = attention.queries;
    shape_[rank_ + 1] = attention.keys;
    int64_t count = 1;
    for (int64_t axis = rank_ + 1; axis >= 0; count *= shape_[axis--]) {
      if (bias.strides[axis] == 0) shape_[axis] = 1;
      strides_[axis] = shape_[axis] == 1 ? 0 : count;
    }
    return count;
  }

  int64_t rank_;
  Strides shape_{}, strides_{};
  Scratch memory_;
};

class PackedAttentionKernel final : public AttentionKernel {
 public:
  PackedAttentionKernel(const ops::PackedAttention& op, int rank, Lowering& with)
      : AttentionKernel(op.whole, rank, with), batch_axis_(op.batch_axis), packs_queries_(op.packs_queries) {}

  void run(Call& call) const override {
    kernels::Attention all = prepare(call, call.input(1).dim(-2));
    all.k.data = call.input(1).as<float>();
    all.v.data = call.input(2).as<float>();
    const View& places = call.input(call.input_count() - 1);
    ThreadPool& pool = call.pool();
    // Threads share the heads of a sequence that is much of the work, and take the others whole.
    const double much = count_scores(call) / (4 * pool.size());
    const auto is_large = [&](const KeptRows& sequence) { return count_scores(call, sequence) > much; };
    bool has_small = false;
    for (int64_t index = 0; index < places.dim(0); ++index) {
      const KeptRows sequence(places, index);
      has_small |= !is_large(sequence);
      if (is_large(sequence)) attend(all, sequence, pool);
    }
    if (!has_small) return;
    pool.for_each(places.dim(0), [&](int64_t index) {
      const KeptRows sequence(places, index);
      if (!is_large(sequence)) attend(all, sequence, ThreadPool::serial());
    });
  }

  double flops(Call& call) const override {
    const View& q = call.input(0);
    const int64_t sequences = batch_axis_ >= 0 ? std::max<int64_t>(q.dim(batch_axis_), 1) : 1;
    const int64_t heads = count_of(q.shape().first(q.rank() - 2)) / sequences;
    return 2 * count_scores(call) * static_cast<double>(heads * (q.dim(-1) + call.input(2).dim(-1)));
  }

 private:
  /// For each head.
  double count_scores(const Call& call, const KeptRows& sequence) const {
    return static_cast<double>(sequence.count * (packs_queries_ ? sequence.count : call.input(0).dim(-2)));
  }

  double count_scores(const Call& call) const {
    const View& places = call.input(call.input_count() - 1);
    double count = 0;
    for (int64_t index = 0; index < places.dim(0); ++index) count += count_scores(call, {places, index});
    return count;
  }

  void attend(kernels::Attention one, const KeptRows& sequence, ThreadPool& pool) const {
    const size_t rows = one.batch.size();
    const int64_t first_row = sequence.count > 0 ? sequence.places[sequence.first_position] : 0;
    UNBENT_CHECK(first_row + sequence.count <= one.keys);
    const auto of_sequence = [&](const int64_t* strides) {
      return batch_axis_ >= 0 ? sequence.index * strides[batch_axis_] : 0;
    };
    Strides batch{};
    std::ranges::copy(one.batch, batch.begin());
    if (batch_axis_ >= 0) batch[batch_axis_] = 1;
    one.batch = Extents(batch).first(rows);
    one.keys = sequence.count;
    if (packs_queries_) one.queries = sequence.count;
    one.q.data += packs_queries_ ? first_row * one.q.strides[rows] : of_sequence(one.q.strides);
    one.out += packs_queries_ ? first_row * one.out_strides[rows] : of_sequence(one.out_strides);
    one.k.data += first_row * one.k.strides[rows];
    one.v.data += first_row * one.v.strides[rows];
    one.scale.data += of_sequence(one.scale.strides);
    if (one.shortcut != nullptr) one.shortcut = half_precision_tile(one);

    std::array<kernels::ScoreBias, kernels::kMaxScoreBiases> biases;
    std::array<std::optional<GatheredBias>, kernels::kMaxScoreBiases> copies;
    for (size_t i = 0; i < one.biases.size(); ++i) {
      biases[i] = one.biases[i];
      kernels::Matrices& values = biases[i].values;
      values.data += of_sequence(values.strides);
      if (sequence.has_holes) {
        values = copies[i].emplace(one, values, sequence, packs_queries_).matrices();
      } else {
        values.data += sequence.first_position *
                       (values.strides[rows + 1] + (packs_queries_ ? values.strides[rows] : 0));
      }
    }
    one.biases = std::span(biases).first(one.biases.size());
    kernels::attend(one, pool);
  }

  int batch_axis_;
  bool packs_queries_;
};

std::optional<Lowered> lower_packed_attention(const Node& node, Lowering& with) {
  const Value* q = node.inputs[0];
  Lowered lowered{
      .kernel = std::make_unique<PackedAttentionKernel>(*node.as<ops::PackedAttention>(), q->rank(), with),
      .inputs = operands_of(node),
      .name = AttentionKernel::name_of(q, node.inputs[1]->dim(-2)) + " packed"};
  lowered.inputs.back().layout = Layout::Dense;
  return lowered;
}

const Lowers<ops::PackedAttention> kPackedAttentionLowering(lower_packed_attention);

}  // namespace
}  // namespace unbent::cpu
