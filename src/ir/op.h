#pragma once

#include "ir/fact.h"
#include "ir/fields.h"

namespace unbent {

class Builder;
class Graph;
class Op;
struct Value;

using OpPtr = std::shared_ptr<const Op>;
using Values = std::vector<Value*>;
using Facts = std::vector<Fact>;

/// A condition on sizes that could not be proved, to be checked when the graph runs.
struct Check {
  Dim condition;
  /// Has a "{}" for each of `sizes`.
  std::string message;
  Dims sizes;

  void fields(Fields& f) { f("", condition).aside(message).aside(sizes); }
};

/// `check.message` with the value of each size in its place.
std::string explain(const Check& check, FunctionRef<std::string(const Dim&)> text_of);

/// What an op sees while it works out the facts of its outputs.
class Inference {
 public:
  Inference(Graph& graph, const Values& inputs) : graph_(graph), inputs_(inputs) {}

  size_t size() const { return inputs_.size(); }
  const Fact& operator[](size_t input) const;

  /// Throws Error if `condition` is provably false; else, unless it is provably true, has it
  /// checked before the op runs. Kernels rely on these checks for memory safety.
  void require(const Dim& condition, std::string_view message, Dims sizes = {});

  /// A symbol for a number that only running the op tells. It must stand alone as a size, or as
  /// an element of the contents, of some output.
  Dim fresh(Bounds bounds = {.low = 0});

 private:
  friend class Builder;

  Graph& graph_;
  const Values& inputs_;
  std::vector<Check> checks_;
  Dims fresh_;
};

/// What an op sees while it computes its outputs plainly.
struct Evaluation {
  std::span<const Datum> inputs;
  /// The facts of the outputs.
  std::span<const Fact> outputs;
  /// The value of a size that was known before the op ran.
  FunctionRef<int64_t(const Dim&)> size;

  /// As it is: maybe strided or unaligned.
  const Tensor& tensor(size_t input) const { return std::get<Tensor>(inputs[input]); }
  Tensor dense(size_t input) const { return tensor(input).dense(); }
  /// The shape of an output that has no fresh symbol.
  Shape shape(size_t output = 0) const;
  /// Such an output, uninitialised.
  Tensor allocate(size_t output = 0) const { return {outputs[output].dtype, shape(output)}; }
};

/// What becomes of a rounding error in a float input.
enum class Sensitivity : uint8_t {
  /// The outputs move about as much, or one that is no float changes.
  Passes,
  /// The op's own rounding is as large: a product or a norm.
  Hides,
  /// As Passes, where what may change is the order of the elements along the last axis.
  RanksColumns,
  /// Anything may.
  Jumps,
};

/// A window that slides along one axis. Output i reads `size` inputs that are `dilation` apart, starting at
/// i * stride - pad_before.
struct AxisWindow {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Dim pad_before;
  Dim pad_after;

  /// From its first cell to just past its last.
  int64_t span() const { return (size - 1) * dilation + 1; }
};

/// An operation and its attributes. Immutable, and shared between nodes.
class Op {
 public:
  /// From `input_axis`: the input is the same all along the output's axis.
  static constexpr int kUnrelated = -1;
  /// From `input_axis`: the output's axis cannot be computed a piece at a time.
  static constexpr int kMixed = -2;

  virtual ~Op() = default;

  virtual std::string_view name() const = 0;
  /// Lists every member that tells it from another op of its name: see fields.h.
  virtual void fields(Fields& /*f*/) {}

  // These follow from `fields`.
  /// For a Fields that changes nothing.
  void show_fields(Fields& viewer) const;
  /// Equal for ops that are interchangeable, and only for those.
  Digest digest() const;
  /// For people.
  std::string attributes() const;
  /// Every Dim among the fields.
  Dims sizes() const;

  /// Throws Error, with expected and found, for inputs that the op cannot take.
  virtual Facts infer(Inference& in) const = 0;

  /// The plain definition: the oracle, the constant folder, and the last resort of a backend. By
  /// default it evaluates the decomposition. An output may be a view of an input, but one that is
  /// not must own its strings.
  virtual std::vector<Datum> evaluate(const Evaluation& call) const;

  /// The same work in simpler ops; empty for a primitive.
  virtual Values decompose(Builder& /*b*/, const Values& /*inputs*/) const { return {}; }

  /// Whether this input's elements are only copied to the output, whatever their dtype. The other
  /// inputs say where they go.
  virtual bool moves(size_t /*input*/) const { return false; }
  /// Whether `evaluate` gives a view and does no work.
  virtual bool is_view() const { return false; }
  /// Whether an input may be a sequence.
  virtual bool takes_sequence() const { return false; }
  /// Whether some data, such as an index out of range, makes it throw.
  virtual bool can_fail() const { return false; }
  /// False if two runs may differ: such an op is never folded, merged or hoisted.
  virtual bool is_deterministic() const { return true; }
  /// Whether it runs even if nothing uses its outputs.
  virtual bool has_effect() const { return false; }
  /// False if its result must not replace it, as when that would widen quantised weights.
  virtual bool may_fold() const { return true; }

  /// For the rule on shortcuts: see passes/shortcuts.h.
  virtual Sensitivity sensitivity(const Values& /*inputs*/, size_t /*input*/) const {
    return Sensitivity::Passes;
  }

  /// The axis of an input that runs along `output_axis` of every output: this same op, on inputs
  /// sliced along those axes (except where their size of 1 is broadcast), gives the sliced outputs.
  virtual int input_axis(const Values& /*inputs*/, size_t /*input*/, int /*output_axis*/) const {
    return kMixed;
  }

  /// The window that slides over the first input to give this axis of the outputs, if one does.
  virtual std::optional<AxisWindow> window_along(int /*axis*/) const { return std::nullopt; }
  /// For an op with windows: the same with other padding, for a result of `shape`. Each has an entry for
  /// every axis, and those with no window count for nothing.
  virtual OpPtr with_padding(const Dims& /*before*/, const Dims& /*after*/, const Dims& /*shape*/) const {
    return nullptr;
  }

  /// Whether a Transpose of its result costs no copy, since it can write the axes in that order.
  virtual bool absorbs_transpose() const { return false; }

  /// The op that, on inputs transposed by `order`, gives the outputs transposed by `order`; null
  /// if there is none. Only inputs for which `permutes` holds are transposed.
  virtual OpPtr permuted(const Values& /*inputs*/, std::span<const int> /*order*/) const { return nullptr; }
  virtual bool permutes(size_t /*input*/) const { return true; }
};

}  // namespace unbent
