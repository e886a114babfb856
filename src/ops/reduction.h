#pragma once

#include "ir/graph.h"

namespace unbent::ops {

/// How elements combine. None, for a scatter only, keeps the last one written. Max and Min give NaN if
/// any element is; over no elements they give the lowest and highest value of the dtype.
enum class Reduction : uint8_t { None, Sum, Product, Max, Min, Mean };

constexpr auto names_of(Reduction /*any*/) { return name_list("", "sum", "product", "max", "min", "mean"); }

inline Sensitivity ranking_along(int axis, const Value* input) {
  return axis == input->rank() - 1 ? Sensitivity::RanksColumns : Sensitivity::Passes;
}

/// Reduces `axes`, which are sorted, to size 1.
struct Reduce final : Op {
  Reduce(Reduction reduction, std::vector<int> axes) : reduction(reduction), axes(std::move(axes)) {}

  std::string_view name() const override { return "Reduce"; }
  void fields(Fields& f) override { f("reduction", reduction)("axes", axes); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
  OpPtr permuted(const Values& inputs, std::span<const int> order) const override;

  Reduction reduction;
  std::vector<int> axes;
};

/// Reduces one axis, which must not be empty, to size 1 by Max or Min. Gives the extreme element and its
/// int64 index, the first or the last among equals. NaN is the most extreme.
struct ArgReduce final : Op {
  ArgReduce(Reduction reduction, int axis, bool last = false)
      : reduction(reduction), axis(axis), last(last) {}

  std::string_view name() const override { return "ArgReduce"; }
  void fields(Fields& f) override { f("reduction", reduction)("axis", axis)("last", last); }
  Facts infer(Inference& in) const override;
  Sensitivity sensitivity(const Values& inputs, size_t /*input*/) const override {
    return ranking_along(axis, inputs[0]);
  }
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
  OpPtr permuted(const Values& inputs, std::span<const int> order) const override;

  Reduction reduction;
  int axis;
  bool last;
};

/// The running Sum or Product along an axis.
struct PrefixScan final : Op {
  PrefixScan(Reduction reduction, int axis, bool exclusive = false, bool reverse = false)
      : reduction(reduction), axis(axis), exclusive(exclusive), reverse(reverse) {}

  std::string_view name() const override { return "PrefixScan"; }
  void fields(Fields& f) override {
    f("reduction", reduction)("axis", axis)("exclusive", exclusive)("reverse", reverse);
  }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
  OpPtr permuted(const Values& inputs, std::span<const int> order) const override;

  Reduction reduction;
  int axis;
  bool exclusive;
  bool reverse;
};

/// The `count` largest or smallest elements along an axis, in order, and their int64 indices. The lower
/// index wins a tie; NaN is the largest.
struct TopK final : Op {
  TopK(int axis, Dim count, bool largest) : axis(axis), count(std::move(count)), largest(largest) {}

  std::string_view name() const override { return "TopK"; }
  void fields(Fields& f) override { f("axis", axis)("count", count)("largest", largest); }
  Facts infer(Inference& in) const override;
  Sensitivity sensitivity(const Values& inputs, size_t /*input*/) const override {
    return ranking_along(axis, inputs[0]);
  }
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;

  int axis;
  Dim count;
  bool largest;
};

}  // namespace unbent::ops
