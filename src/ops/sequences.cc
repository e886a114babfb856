#include "ops/sequences.h"

#include <algorithm>

#include "base/elements.h"
#include "ir/storable.h"
#include "ops/inference.h"
#include "ops/strided.h"

namespace unbent::ops {
namespace {

/// Each piece costs memory even if it has no elements.
constexpr int64_t kMaxPieces = int64_t{1} << 24;

Elements elements_like(const Fact& tensor) {
  return {Elements::Rank::Known, {tensor.shape.begin(), tensor.shape.end()}};
}

Fact sequence_fact(DType dtype, const Dim& length, Elements elements) {
  return {.dtype = dtype, .shape = {length}, .elements = std::move(elements)};
}

/// Checks that the first of `inputs` inputs is a sequence.
const Elements& expect_sequence(const Inference& in, size_t inputs) {
  if (in.size() != inputs) fail("expected {} inputs, found {}", inputs, in.size());
  const std::optional<Elements>& elements = in[0].elements;
  if (!elements) fail("expected a sequence, found {}", to_string(in[0]));
  return *elements;
}

void expect_known_rank(const Elements& elements) {
  if (elements.rank == Elements::Rank::Known) return;
  fail("expected a sequence of tensors of one rank, found {}",
       elements.rank == Elements::Rank::None ? "an empty one" : "one of several ranks");
}

/// With a fresh symbol for each size in which the elements may differ.
Dims open_shape(Inference& in, const Elements& elements) {
  Dims shape;
  for (const std::optional<Dim>& size : elements.shape) shape.push_back(size ? *size : in.fresh());
  return shape;
}

/// The length that all the pieces have, if they provably have one.
std::optional<Dim> common_length(const Fact& lengths) {
  Dims known = lengths.contents.value_or(Dims());
  if (known.empty() && lengths.constant) {
    for (const int64_t length : to_integers(without_repeats(*lengths.constant))) known.emplace_back(length);
  }
  if (known.empty() || std::ranges::count(known, known[0]) != std::ssize(known)) return std::nullopt;
  return known[0].bounds().low >= 0 ? std::optional(known[0]) : std::nullopt;
}

const Sequence& sequence_of(const Evaluation& call) { return std::get<Sequence>(call.inputs[0]); }

}  // namespace

Facts MakeSequence::infer(Inference& in) const {
  expect_tensors(in, in.size());
  Elements elements;
  for (size_t i = 0; i < in.size(); ++i) {
    expect_dtype(in[i], dtype, "each element of the sequence");
    elements = join(elements, elements_like(in[i]));
  }
  return {sequence_fact(dtype, static_cast<int64_t>(in.size()), std::move(elements))};
}

std::vector<Datum> MakeSequence::evaluate(const Evaluation& call) const {
  Sequence sequence;
  for (size_t i = 0; i < call.inputs.size(); ++i) sequence.push_back(call.tensor(i));
  return {std::move(sequence)};
}

Facts SequenceInsert::infer(Inference& in) const {
  const Elements& elements = expect_sequence(in, 2);
  expect_tensor(in[1]);
  expect_dtype(in[1], in[0].dtype, "the new element of the sequence");
  const Dim& length = in[0].shape[0];
  if (position != length) require_within(in, position, 0, length, "the position in the sequence");
  return {sequence_fact(in[0].dtype, length + 1, join(elements, elements_like(in[1])))};
}

std::vector<Datum> SequenceInsert::evaluate(const Evaluation& call) const {
  Sequence sequence = sequence_of(call);
  sequence.insert(sequence.begin() + call.size(position), call.tensor(1));
  return {std::move(sequence)};
}

Facts SequenceErase::infer(Inference& in) const {
  const Elements& elements = expect_sequence(in, 1);
  require_within(in, position, 0, in[0].shape[0] - 1, "the position in the sequence");
  return {sequence_fact(in[0].dtype, in[0].shape[0] - 1, elements)};
}

std::vector<Datum> SequenceErase::evaluate(const Evaluation& call) const {
  Sequence sequence = sequence_of(call);
  sequence.erase(sequence.begin() + call.size(position));
  return {std::move(sequence)};
}

Facts SequenceAt::infer(Inference& in) const {
  const Elements& elements = expect_sequence(in, 1);
  expect_known_rank(elements);
  require_within(in, position, 0, in[0].shape[0] - 1, "the position in the sequence");
  return {tensor_fact(in[0].dtype, open_shape(in, elements))};
}

std::vector<Datum> SequenceAt::evaluate(const Evaluation& call) const {
  return {sequence_of(call).at(call.size(position))};
}

Facts SequenceConcat::infer(Inference& in) const {
  const Elements& elements = expect_sequence(in, 1);
  expect_known_rank(elements);
  expect_axis(axis, static_cast<int>(elements.shape.size()) + (stack ? 1 : 0));
  const Dim& length = in[0].shape[0];
  Dims shape = open_shape(in, elements);
  if (stack) {
    shape.insert(shape.begin() + axis, length);
  } else if (elements.shape[axis]) {
    shape[axis] = shape[axis] * length;
  }
  return {tensor_fact(in[0].dtype, std::move(shape))};
}

std::vector<Datum> SequenceConcat::evaluate(const Evaluation& call) const {
  Sequence parts = sequence_of(call);
  if (parts.empty()) return {call.allocate()};
  const Shape first = parts.front().shape();
  for (Tensor& part : parts) {
    Shape shape = part.shape();
    if (!stack) shape[axis] = first[axis];
    if (shape != first) {
      fail("expected elements that can be joined to one of shape {}, found {}", to_string(Extents(first)),
           to_string(Extents(part.shape())));
    }
    if (!stack) continue;
    shape.insert(shape.begin() + axis, 1);
    part = part.reshaped(std::move(shape));
  }
  return {concatenated(parts, axis)};
}

Facts SplitToSequence::infer(Inference& in) const {
  expect_tensors(in, 2);
  expect_axis(axis, rank_of(in[0]));
  expect_dtype(in[1], DType::I64, "the lengths");
  expect_rank(in[1], 1, "the lengths");
  Elements elements = elements_like(in[0]);
  if (keep_axis) {
    elements.shape[axis] = common_length(in[1]);
  } else {
    elements.shape.erase(elements.shape.begin() + axis);
  }
  return {sequence_fact(in[0].dtype, in[1].shape[0], std::move(elements))};
}

Shape SplitToSequence::checked_lengths(const Tensor& lengths, int64_t size) const {
  if (lengths.count() > kMaxPieces) fail("expected at most {} pieces, found {}", kMaxPieces, lengths.count());
  Shape checked = to_integers(lengths);
  int64_t total = 0;
  for (const int64_t length : checked) {
    if (length < 0 || length > size - total)
      fail("expected a length of 0 to {}, found {}", size - total, length);
    if (!keep_axis && length != 1) fail("expected a length of 1 on an axis to drop, found {}", length);
    total += length;
  }
  if (total != size) fail("expected lengths that add up to {}, found {}", size, total);
  return checked;
}

std::vector<Datum> SplitToSequence::evaluate(const Evaluation& call) const {
  const Tensor& x = call.tensor(0);
  Shape dropped = x.shape();
  dropped.erase(dropped.begin() + axis);
  Sequence pieces;
  int64_t start = 0;
  for (const int64_t length : checked_lengths(call.tensor(1), x.shape()[axis])) {
    const Tensor piece = sliced(x, axis, start, length);
    pieces.push_back(keep_axis ? piece : piece.reshaped(dropped));
    start += length;
  }
  return {std::move(pieces)};
}

const Storable kStorable{MakeSequence(DType::F32), SequenceInsert(0),        SequenceErase(0), SequenceAt(0),
                         SequenceConcat(0, false), SplitToSequence(0, false)};

}  // namespace unbent::ops
