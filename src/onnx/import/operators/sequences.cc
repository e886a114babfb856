#include "ops/sequences.h"

#include "onnx/import/inputs.h"
#include "onnx/import/operators/control_flow.h"
#include "onnx/import/operators/families.h"
#include "ops/build.h"

namespace unbent::onnx {
namespace {

const Elements& elements_of(const Value* sequence) {
  UNBENT_CHECK(sequence->fact.elements);
  return *sequence->fact.elements;
}

/// The position in the second or third input, counted from the front, and no further than `last`.
Dim import_position(Context& c, size_t input, const Dim& last) {
  const Dim length = c.sequence(0)->dim(0);
  const Dim position = c.size(input);
  c.b.require(both(less_equal(-length, position), less_equal(position, last)),
              "position {} is out of range for a sequence of length {}", {position, length});
  return select(less(position, 0), position + length, position);
}

int element_rank(const Value* sequence) {
  const Elements& elements = elements_of(sequence);
  if (elements.rank == Elements::Rank::None) fail("the sequence is empty");
  if (elements.rank == Elements::Rank::Mixed)
    throw Undecidable{"the elements of the sequence differ in rank"};
  return static_cast<int>(elements.shape.size());
}

/// The elements of a sequence that was made from a list of them.
const Values* listed_elements(const Value* sequence) {
  return sequence->made_by<ops::MakeSequence>() != nullptr ? &sequence->producer->inputs : nullptr;
}

void construct(Context& c) { c.set_output(c.b.add(ops::MakeSequence(c.input(0)->dtype()), c.inputs())); }

void length(Context& c) { c.set_output(c.b.size_tensor({c.sequence(0)->dim(0)}, {})); }

void erase(Context& c) {
  Value* sequence = c.sequence(0);
  const Dim last = sequence->dim(0) - 1;
  c.b.require(less_equal(0, last), "the sequence is empty");
  c.set_output(c.b.add(ops::SequenceErase(c.has_input(1) ? import_position(c, 1, last) : last), {sequence}));
}

void at(Context& c) {
  Value* sequence = c.sequence(0);
  const Dim position = import_position(c, 1, sequence->dim(0) - 1);
  if (const Values* listed = listed_elements(sequence); listed != nullptr && position.is_constant()) {
    return c.set_output(listed->at(position.value()));
  }
  if (const auto* split = sequence->made_by<ops::SplitToSequence>(); split != nullptr && !split->keep_axis) {
    Value* piece = ops::slice(c.b, sequence->producer->inputs[0], split->axis, position, 1);
    return c.set_output(ops::squeeze(c.b, piece, split->axis));
  }
  element_rank(sequence);
  c.set_output(c.b.add(ops::SequenceAt(position), {sequence}));
}

void concat(Context& c) {
  Value* sequence = c.sequence(0);
  const bool stack = c.flag("new_axis");
  const int axis = ops::normal_axis(c.integer("axis"), element_rank(sequence) + (stack ? 1 : 0));
  const Values* listed = listed_elements(sequence);
  if (listed == nullptr) {
    c.b.require(less(0, sequence->dim(0)), "the sequence is empty");
    return c.set_output(c.b.add(ops::SequenceConcat(axis, stack), {sequence}));
  }
  Values parts = *listed;
  for (Value*& part : parts) part = stack ? ops::unsqueeze(c.b, part, axis) : part;
  c.set_output(ops::concat(c.b, parts, axis));
}

/// Pieces of one length, and a shorter one for what is left.
Value* even_lengths(Builder& b, const Dim& total, const Dim& piece) {
  b.require(less(0, piece), "the length of a piece must be positive, found {}", {piece});
  Value* step = ops::size_value(b, piece);
  Value* starts = ops::apply(b, Fn::Mul, {ops::iota(b, max(ceil_div(total, piece), 0)), step});
  return ops::apply(b, Fn::Min, {ops::apply(b, Fn::Sub, {ops::size_value(b, total), starts}), step});
}

void split(Context& c) {
  Value* whole = c.input(0);
  const int axis = ops::normal_axis(c.integer("axis", 0), whole->rank());
  Value* given = c.optional_input(1);
  Value* lengths = given != nullptr && given->rank() > 0
                       ? ops::cast(c.b, given, DType::I64)
                       : even_lengths(c.b, whole->dim(axis), given != nullptr ? c.size(given) : 1);
  // The standard ignores keepdims beside any split, but PyTorch writes `unbind` with a split of 1.
  const bool drops_axis = !c.flag("keepdims", true) &&
                          (given == nullptr || (given->rank() == 0 && c.decide(equal(c.size(given), 1))));
  c.set_output(c.b.add(ops::SplitToSequence(axis, !drops_axis), {whole, lengths}));
}

constexpr Operator kTable[] = {
    {"ConcatFromSequence", concat, {1, "axis new_axis"}, 11},
    {"SequenceAt", at, {2}, 11},
    {"SequenceConstruct", construct, {kAnyNumber}, 11},
    {"SequenceEmpty", import_sequence_empty, {0, "dtype"}, 11},
    {"SequenceErase", erase, {2}, 11},
    {"SequenceInsert", import_sequence_insert, {3}, 11},
    {"SequenceLength", length, {1}, 11},
    {"SplitToSequence", split, {2, "axis keepdims"}, 11},
};

}  // namespace

Operators sequence_operators() { return kTable; }

Value* retype_if_empty(Builder& b, Value* sequence, DType dtype) {
  if (sequence->dtype() == dtype || elements_of(sequence).rank != Elements::Rank::None) return sequence;
  return b.add(ops::MakeSequence(dtype), {});
}

void import_sequence_empty(Context& c) {
  c.set_output(c.b.add(ops::MakeSequence(c.dtype("dtype", DType::F32)), {}));
}

void import_sequence_insert(Context& c) {
  Value* element = c.input(1);
  const Dim length = c.sequence(0)->dim(0);
  Value* sequence = retype_if_empty(c.b, c.sequence(0), element->dtype());
  const Dim position = c.has_input(2) ? import_position(c, 2, length) : sequence->dim(0);
  const Values* listed = listed_elements(sequence);
  if (listed == nullptr || !position.is_constant() || std::ssize(*listed) >= kMaxContents) {
    return c.set_output(c.b.add(ops::SequenceInsert(position), {sequence, element}));
  }
  Values elements = *listed;
  elements.insert(elements.begin() + std::min(position.value(), std::ssize(elements)), element);
  c.set_output(c.b.add(ops::MakeSequence(sequence->dtype()), elements));
}

void import_mapped_length(Context& c) {
  const Dim length = c.sequence(0)->dim(0);
  for (size_t index = 1; index < c.input_count(); ++index) {
    const Value* other = c.any_input(index);
    if (other == nullptr || !other->is_sequence()) continue;
    c.b.require(equal(length, other->dim(0)), "the sequences have lengths {} and {}",
                {length, other->dim(0)});
  }
  c.set_output(c.b.size_tensor({length}, {}));
}

void import_mapped_element(Context& c) {
  Value* source = c.any_input(0);
  source != nullptr && source->is_sequence() ? at(c) : c.set_output(c.input(0));
}

}  // namespace unbent::onnx
