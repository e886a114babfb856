#pragma once

#include "ir/op.h"
#include "ops/flat_list.h"

// Ops that compare elements, or whole rows, of any dtype. NaN equals itself and is the largest; -0 equals 0.

namespace unbent::ops {

class WordTable;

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

/// For each element, the int64 position of the last equal one in the vector `keys`, or -1.
class FindKeys final : public Op {
 public:
  /// For fields to be read into.
  FindKeys() = default;
  explicit FindKeys(const Tensor& keys);

  std::string_view name() const override { return "FindKeys"; }
  void fields(Fields& f) override;
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  Sensitivity sensitivity(const Values& /*inputs*/, size_t /*input*/) const override {
    return Sensitivity::Jumps;
  }
  int input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const override {
    return output_axis;
  }

  /// Looks up adjacent elements of the keys' dtype.
  void find(const std::byte* elements, std::span<int64_t> positions) const;

 private:
  void index();
  std::string_view text(int64_t position) const;

  DType dtype_ = DType::I64;
  /// Of numbers, words that are equal where they are. Of strings, where each ends in `letters_`.
  FlatList<int64_t> words_;
  FlatList<char> letters_;
  std::string fingerprint_;
  std::shared_ptr<const WordTable> table_;
};

}  // namespace unbent::ops
