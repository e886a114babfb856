#pragma once

#include "ir/op.h"

// Ops that compare whole rows of a matrix of any dtype. NaN equals itself and is the largest; -0 equals 0.

namespace unbent::ops {

/// Of the different rows, sorted or in order of appearance, gives three int64 vectors: where each first
/// appears, which of them each row is, and how often each appears.
struct UniqueRows final : Op {
  explicit UniqueRows(bool sorted) : sorted(sorted) {}

  std::string_view name() const override { return "UniqueRows"; }
  void fields(Fields& f) override { f("sorted", sorted); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;

  bool sorted;
};

/// For each row, the int64 number of the last equal row of `keys`, or -1.
class FindRows final : public Op {
 public:
  explicit FindRows(const Tensor& keys);

  std::string_view name() const override { return "FindRows"; }
  void fields(Fields& f) override;
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;

 private:
  struct Table;

  std::shared_ptr<const Table> table_;
};

}  // namespace unbent::ops
