#include "backends/cpu/caches.h"

#include <algorithm>

#include "backends/cpu/arrays.h"
#include "backends/cpu/attention.h"
#include "kernels/cpu/attention/caches.h"
#include "kernels/cpu/move/copy.h"
#include "kernels/cpu/move/extend.h"
#include "kernels/cpu/move/scatter.h"
#include "ops/build.h"
#include "ops/movement.h"

namespace unbent::cpu {

Fact WriteCache::result_for(const Fact& past) const {
  Fact result{.dtype = past.dtype, .shape = past.shape};
  result.shape[axis] = length;
  return result;
}

Facts WriteCache::infer(Inference& in) const { return {result_for(in[0])}; }

std::vector<Datum> WriteCache::evaluate(const Evaluation& call) const {
  WriteCache bound = *this;
  bound.length = call.size(length);
  return bound.Op::evaluate(call);
}

Values WriteCache::decompose(Builder& b, const Values& inputs) const {
  if (!scatters) return {ops::concat(b, inputs, axis)};
  Value* past = inputs[0];
  Dims after(past->rank());
  after[axis] = length - past->dim(axis);
  Value* padded = ops::pad(b, past, Dims(past->rank()), after, ops::scalar(b, past->dtype(), 0));
  return {b.add(ops::ScatterND(ops::Reduction::None), {padded, inputs[1], inputs[2]})};
}

size_t CachedAttention::first_operand(size_t write) const {
  return ops::Attention::kFirstBias + attention.replaces.size() +
         (write == 0 ? 0 : writes[0].operand_count());
}

Facts CachedAttention::infer(Inference& in) const {
  Facts facts = {{.dtype = DType::F32, .shape = shape}};
  for (size_t i = 0; i < writes.size(); ++i) facts.push_back(writes[i].result_for(in[1 + i]));
  return facts;
}

std::vector<Datum> CachedAttention::evaluate(const Evaluation& call) const {
  CachedAttention bound = *this;
  bound.keys = call.size(keys);
  for (Dim& size : bound.shape) size = call.size(size);
  if (attention.causal_offset) bound.attention.causal_offset = call.size(*attention.causal_offset);
  for (WriteCache& write : bound.writes) write.length = call.size(write.length);
  return bound.Op::evaluate(call);
}

Values CachedAttention::decompose(Builder& b, const Values& inputs) const {
  const auto at = [&](size_t index) { return inputs.begin() + static_cast<ptrdiff_t>(index); };
  Values read(inputs.begin(), at(first_operand(0)));
  Values results(1);
  for (size_t i = 0; i < writes.size(); ++i) {
    Values operands = {inputs[1 + i]};
    operands.insert(operands.end(), at(first_operand(i)), at(first_operand(i) + writes[i].operand_count()));
    Value* rows = ops::slice(b, results.emplace_back(writes[i].decompose(b, operands)[0]), -2, 0, keys);
    Dims sizes;
    for (const int axis : cache_axes) sizes.push_back(axis < 0 ? 1 : rows->dim(axis));
    rows = ops::reshape(b, rows, sizes);
    sizes.back() = i == 0 ? inputs[0]->dim(-1) : shape.back();
    read[1 + i] = ops::expand(b, rows, sizes);
  }
  for (const size_t i : {1, 2}) read[i] = ops::cast(b, read[i], DType::F32);
  results[0] = b.add(attention, read);
  return results;
}

const Value* past_of(const Value* present) {
  const Node* node = present->producer;
  if (node->as<WriteCache>() != nullptr) return node->inputs[0];
  if (node->as<CachedAttention>() == nullptr || present == node->output()) return nullptr;
  return node->inputs[present == node->outputs[1] ? 1 : 2];
}

namespace {

/// A WriteCache among the operands of a step.
struct Write {
  int axis;
  bool scatters;
  /// The past and the result have this place among the inputs and the outputs.
  size_t place;
  size_t first_operand;

  kernels::Strided past(const Call& call) const { return strided(call.input(place)); }
  kernels::Strided present(const Call& call) const { return strided(call.output(place)); }

  /// How many first rows must be copied from the past, and then stay as they are.
  int64_t settled_rows(const Call& call) const {
    if (call.input(place).data == call.output(place).data) return 0;
    int64_t rows = call.input(place).dim(axis);
    if (!scatters) return rows;
    const View& indices = call.input(first_operand);
    if (indices.dim(-1) <= axis) return 0;
    for (int64_t i = axis; i < indices.count(); i += indices.dim(-1))
      rows = std::min(rows, indices.as<int64_t>()[i]);
    return std::max<int64_t>(rows, 0);
  }

  /// All but so many first rows, which are settled.
  void run(const Call& call, int64_t left_out, ThreadPool& pool) const {
    const kernels::Strided to = present(call);
    kernels::extend(past(call), to, axis, left_out, pool);
    const int64_t end = call.input(place).dim(axis);
    const kernels::Stretch added(to, axis, end, to.shape[axis] - end);
    const bool adds = to.count() > 0 && to.shape[axis] > end;
    const kernels::Strided operand = strided(call.input(first_operand));
    if (adds && !scatters) kernels::copy(operand, added, pool);
    if (!scatters) return;
    constexpr int64_t kZero = 0;
    if (adds) kernels::fill(&kZero, added, pool);
    kernels::scatter_nd(to, operand, strided(call.input(first_operand + 1)), kernels::Combine::Replace, pool);
  }
};

class CachedAttentionKernel final : public AttentionKernel {
 public:
  CachedAttentionKernel(const CachedAttention& op, int rank, Lowering& with)
      : AttentionKernel(op.attention, rank, with),
        keys_(with.sizes.scalar(op.keys)),
        axes_(op.cache_axes),
        weight_bytes_(op.weight_bytes),
        layers_(op.layers) {
    for (size_t i = 0; i < op.writes.size(); ++i)
      writes_.push_back({op.writes[i].axis, op.writes[i].scatters, 1 + i, op.first_operand(i)});
  }

  void run(Call& call) const override {
    const kernels::Attention& attention = prepare(call, call.size(keys_));
    std::array<Strides, 2> strides;
    std::array<Strides, 2> past_strides;
    const auto rows = [&](size_t i) {
      const View& past = call.input(1 + i);
      const View& present = writes_.empty() ? past : call.output(1 + i);
      strides[i] = strides_of(present);
      past_strides[i] = strides_of(past);
      return kernels::CachedRows{present.data, strides[i].data(), past.data, past_strides[i].data()};
    };
    kernels::Caches caches{call.input(1).dtype(), rows(0), rows(1)};
    if (!writes_.empty()) {
      const int64_t settled = std::min(writes_[0].settled_rows(call), writes_[1].settled_rows(call));
      caches.carried = kernels::carriable_rows(attention, caches, settled);
      constexpr int64_t kSharedCacheBytes = 16 << 20;
      const auto bytes = static_cast<int64_t>(call.input(1).bytes() + call.input(2).bytes());
      caches.streams = weight_bytes_ + 2 * bytes * layers_ > kSharedCacheBytes;
      write(call, caches.carried);
    }
    kernels::attend(attention, caches, call.pool());
  }

 private:
  Strides strides_of(const View& cache) const {
    const Strides own = broadcast_strides(cache);
    if (writes_.empty()) return own;
    Strides strides{};
    for (size_t axis = 0; axis < axes_.size(); ++axis) strides[axis] = axes_[axis] < 0 ? 0 : own[axes_[axis]];
    return strides;
  }

  void write(const Call& call, int64_t left_out) const {
    // One cache cannot be spread by several threads.
    constexpr size_t kWorthThreads = 1 << 15;
    const auto spreads = [&](const Write& each) {
      return kernels::must_spread(each.past(call), each.present(call));
    };
    if (call.input(1).bytes() >= kWorthThreads && std::ranges::all_of(writes_, spreads)) {
      call.pool().for_each(2, [&](int64_t i) { writes_[i].run(call, left_out, ThreadPool::serial()); });
      return;
    }
    for (const Write& each : writes_) each.run(call, left_out, call.pool());
  }

  Scalar keys_;
  std::vector<int> axes_;
  int64_t weight_bytes_;
  int64_t layers_;
  std::vector<Write> writes_;
};

std::optional<Lowered> lower_write(const Node& node, Lowering& /*with*/) {
  const WriteCache& op = *node.as<WriteCache>();
  return lowered_as(
      node, [write = Write{op.axis, op.scatters, 0, 1}](Call& call) { write.run(call, 0, call.pool()); });
}

std::optional<Lowered> lower_cached_attention(const Node& node, Lowering& with) {
  const CachedAttention& op = *node.as<CachedAttention>();
  Lowered lowered{
      .kernel = std::make_unique<CachedAttentionKernel>(op, node.output()->rank(), with),
      .inputs = operands_of(node),
      .name = AttentionKernel::name_of(node.inputs[0], op.keys) + (op.writes.empty() ? "" : " + cache")};
  for (size_t i = 0; i < op.writes.size(); ++i) {
    if (op.writes[i].scatters) lowered.inputs[op.first_operand(i)].layout = Layout::Dense;
  }
  return lowered;
}

const Lowers<WriteCache> kWriteLowering(lower_write);
const Lowers<CachedAttention> kCachedAttentionLowering(lower_cached_attention);

}  // namespace
}  // namespace unbent::cpu
