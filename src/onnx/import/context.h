#pragma once

#include "ir/builder.h"

namespace unbent::onnx {

class Importer;
struct SourceNode;

/// What the importer of one operator sees: its node's inputs, attributes and outputs.
///
/// Every accessor throws Error for a malformed node, and the caller adds the node's name to any
/// Error. An importer may run more than once for one node, and must catch nothing.
class Context {
 public:
  Context(Importer& importer, Builder& builder, const SourceNode& node)
      : b(builder), importer_(importer), node_(node) {}

  Builder& b;

  std::string_view op_type() const;
  /// The version of the operator's domain.
  int opset() const;

  /// Counts absent inputs that come before a present one.
  size_t input_count() const;
  bool has_input(size_t index) const;
  /// A tensor that must be present.
  Value* input(size_t index) const;
  /// A tensor, or null if it is absent.
  Value* optional_input(size_t index) const;
  /// One or more tensors, all present.
  Values inputs() const;
  /// A sequence that must be present.
  Value* sequence(size_t index) const;
  /// A tensor or a sequence, or null if it is absent.
  Value* any_input(size_t index) const;

  /// The elements, in row-major order, of a small tensor of integers or bools. They may be
  /// symbolic; only their number is made concrete.
  Dims sizes(size_t input) const { return sizes(this->input(input)); }
  Dims sizes(Value* value) const;
  /// The only element of such a tensor.
  Dim size(size_t input) const { return size(this->input(input)); }
  Dim size(Value* value) const;

  // What follows is free for constants. Otherwise the model is compiled anew for each answer that
  // runs give, so ask only for what an op cannot hold symbolically.

  /// Dense and aligned.
  Tensor concrete(Value* value) const;
  std::vector<int64_t> concrete_integers(size_t input) const;
  int64_t concrete(const Dim& size) const;
  /// Whether a truth value holds. Ask so that false is the usual answer: "is this size 1?".
  bool decide(const Dim& truth) const;
  /// Whether the importer may rely on a truth value that nearly always holds. A run that breaks it
  /// compiles a variant in which the answer is no, as it always is for what depends on computed data.
  bool presume(const Dim& truth) const;

  // Attributes. Without a fallback the attribute must be present; an absent list is empty.

  bool has(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t fallback) const;
  bool flag(std::string_view name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  float real(std::string_view name) const;
  float real(std::string_view name, float fallback) const;
  std::string_view text(std::string_view name) const;
  std::string_view text(std::string_view name, std::string_view fallback) const;
  /// An integer attribute that holds a TensorProto.DataType.
  DType dtype(std::string_view name) const;
  DType dtype(std::string_view name, DType fallback) const;
  /// A dense or sparse tensor attribute. It may lie unaligned in the model's file.
  const Tensor& tensor(std::string_view name) const;
  const std::vector<int64_t>& integers(std::string_view name) const;
  const std::vector<float>& reals(std::string_view name) const;
  const std::vector<std::string_view>& texts(std::string_view name) const;

  /// As many as the node lists, unnamed and unused ones included.
  size_t output_count() const;
  /// Whether the node has this output and something uses it. Each such output must be set.
  bool wants(size_t output) const;
  /// Does nothing for an output that is not wanted.
  void set_output(size_t output, Value* value);
  void set_output(Value* value) { set_output(0, value); }
  void set_outputs(const Values& values);

  /// For the importers of control flow.
  Importer& importer() const { return importer_; }
  const SourceNode& node() const { return node_; }

 private:
  Importer& importer_;
  const SourceNode& node_;
};

inline constexpr int kAnyNumber = INT32_MAX;

/// All that an importer reads of a node, on any of its paths. A model whose node has more is refused.
struct Reads {
  /// How many, from the first.
  int inputs = 1;
  /// Their names, separated by spaces.
  std::string_view attributes;
  /// One among those inputs that it does not read.
  int skipped_input = -1;
};

/// A line of a family's table. Of several lines for one operator, that with the highest
/// `first_opset` which the model's opset reaches is used.
struct Operator {
  std::string_view name;
  void (*import)(Context&) = nullptr;
  Reads reads;
  int first_opset = 1;
  /// Empty for ONNX's own.
  std::string_view domain;
};

using Operators = std::span<const Operator>;

}  // namespace unbent::onnx
