#pragma once

#include "ir/op.h"

namespace unbent::ops {

/// The sequence of its inputs, which may be none.
struct MakeSequence final : Op {
  explicit MakeSequence(DType dtype) : dtype(dtype) {}

  std::string_view name() const override { return "MakeSequence"; }
  void fields(Fields& f) override { f("dtype", dtype); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;

  DType dtype;
};

/// Inputs: a sequence and a tensor, which goes in at `position`, from 0 to the length.
struct SequenceInsert final : Op {
  explicit SequenceInsert(Dim position) : position(std::move(position)) {}

  std::string_view name() const override { return "SequenceInsert"; }
  void fields(Fields& f) override { f("position", position); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool takes_sequence() const override { return true; }

  Dim position;
};

/// The sequence without the element at `position`, which is not negative.
struct SequenceErase final : Op {
  explicit SequenceErase(Dim position) : position(std::move(position)) {}

  std::string_view name() const override { return "SequenceErase"; }
  void fields(Fields& f) override { f("position", position); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool takes_sequence() const override { return true; }

  Dim position;
};

/// The element at `position`, which is not negative, of a sequence whose elements have a known rank.
struct SequenceAt final : Op {
  explicit SequenceAt(Dim position) : position(std::move(position)) {}

  std::string_view name() const override { return "SequenceAt"; }
  void fields(Fields& f) override { f("position", position); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool takes_sequence() const override { return true; }

  Dim position;
};

/// Joins the elements, of a known rank, along an axis, which is a new one if `stack`. An empty sequence gives
/// an empty tensor, with 0 for each size that its facts leave open.
struct SequenceConcat final : Op {
  SequenceConcat(int axis, bool stack) : axis(axis), stack(stack) {}

  std::string_view name() const override { return "SequenceConcat"; }
  void fields(Fields& f) override { f("axis", axis)("stack", stack); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool takes_sequence() const override { return true; }
  bool can_fail() const override { return true; }

  int axis;
  bool stack;
};

/// Cuts the first input along an axis into pieces whose lengths the second, an int64 vector, holds. Unless
/// `keep_axis`, each length is 1 and the axis is dropped.
struct SplitToSequence final : Op {
  SplitToSequence(int axis, bool keep_axis) : axis(axis), keep_axis(keep_axis) {}

  std::string_view name() const override { return "SplitToSequence"; }
  void fields(Fields& f) override { f("axis", axis)("keep_axis", keep_axis); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool can_fail() const override { return true; }

  /// Throws Error unless they cut up an axis of this size.
  Shape checked_lengths(const Tensor& lengths, int64_t size) const;

  int axis;
  bool keep_axis;
};

}  // namespace unbent::ops
