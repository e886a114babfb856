#pragma once

#include "ops/attention.h"
#include "passes/rewriter.h"

// A cache is an input of the graph whose only reader adds fresh rows to it, for an attention to read.

namespace unbent::cpu {

/// Inputs: the past, and then fresh rows to join to it, or the indices and updates of a ScatterND. The result
/// may be given the memory of the past.
struct WriteCache final : Op {
  std::string_view name() const override { return "WriteCache"; }
  void fields(Fields& f) override { f("axis", axis)("length", length)("scatters", scatters); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  Values decompose(Builder& b, const Values& inputs) const override;
  bool can_fail() const override { return scatters; }

  Fact result_for(const Fact& past) const;
  /// Of its inputs, those after the past.
  size_t operand_count() const { return scatters ? 2 : 1; }

  int axis = 0;
  /// Of the result along that axis. Before a scatter, the past is padded to it with zeros.
  Dim length;
  bool scatters = false;
};

/// An attention on keys and values that may be half floats, and that it may write too.
///
/// The inputs are those of an ops::Attention. If it writes, the keys and values among them are the pasts, the
/// other operands of both writes follow, and so do their results among the outputs.
struct CachedAttention final : Op {
  std::string_view name() const override { return "Attention"; }
  void fields(Fields& f) override {
    attention.fields(f);
    f("keys", keys)("shape", shape, shape)("writes", writes)("cache_axes", cache_axes, {})
        .aside(weight_bytes)
        .aside(layers);
  }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  Values decompose(Builder& b, const Values& inputs) const override;
  bool can_fail() const override { return !writes.empty(); }

  /// The input that follows the past among those of a write.
  size_t first_operand(size_t write) const;

  ops::Attention attention;
  /// It reads so many first rows.
  Dim keys;
  /// Of the first output.
  Dims shape;
  /// None, or those of the keys and the values, along their rows.
  std::vector<WriteCache> writes;
  /// If it writes: for each axis of the attention, that of the caches, or -1 if they have none.
  std::vector<int> cache_axes;
  /// What else a step of the model reads: its constants' bytes, and the number of its attentions.
  int64_t weight_bytes = 0;
  int64_t layers = 1;
};

/// Makes those ops.
void find_caches(passes::Rewriter& rewriter);

/// If the value is a cache with its fresh rows, the past; else null.
const Value* past_of(const Value* present);

}  // namespace unbent::cpu
