// The sequence ops that loops use at each step. None copies an element, except to join them.

#include "ops/sequences.h"

#include <algorithm>

#include "backends/common/builtins.h"

namespace unbent {
namespace {

void run_make(const Call& call) {
  const auto length = static_cast<int64_t>(call.input_count());
  call.output().set_dense_layout(&length);
  call.blocks().assign(call.output(), call.blocks().new_sequence());
  for (size_t i = 0; i < call.input_count(); ++i) call.blocks().push(call.output().block, call.input(i));
}

void run_insert(const Call& call, int64_t position) {
  const View& in = call.input(0);
  View& out = call.output();
  BlockPool& blocks = call.blocks();
  const int64_t length = in.dim(0) + 1;
  out.set_dense_layout(&length);
  if (position == in.dim(0) && position == std::ssize(in.block->elements)) {
    blocks.assign(out, in.block);
    return blocks.push(out.block, call.input(1));
  }
  blocks.assign(out, blocks.new_sequence());
  for (int64_t i = 0; i < length; ++i) {
    if (i == position) blocks.push(out.block, call.input(1));
    if (i == in.dim(0)) break;
    LocalView element(in.dtype(), in.block->elements[i].rank);
    BlockPool::peek(in.block, i, element);
    blocks.push(out.block, element);
  }
}

void run_at(const Call& call, int64_t position) {
  LocalView element(call.output().dtype(), call.output().rank());
  BlockPool::peek(call.input(0).block, position, element);
  call.blocks().share(call.output(), element);
}

class JoinKernel final : public Kernel {
 public:
  JoinKernel(const ops::SequenceConcat& op, std::vector<Scalar> known)
      : axis_(op.axis), stack_(op.stack), known_(std::move(known)) {}

  void run(Call& call) const override {
    const View& in = call.input(0);
    const int rank = call.output().rank();
    LocalView element(in.dtype(), static_cast<int>(known_.size()));
    LocalView part(in.dtype(), rank);
    Sizes shape = read_sizes(call, known_);
    if (stack_) std::shift_right(shape.begin() + axis_, shape.begin() + rank, 1);
    int64_t length = 0;
    for (int64_t i = 0; i < in.dim(0); ++i) {
      take(in, i, element, part);
      if (i == 0) std::ranges::copy(part.shape(), shape.begin());
      shape[axis_] = part.dim(axis_);
      if (!std::ranges::equal(part.shape(), Extents(shape.data(), rank))) {
        fail("cannot join element {} of a sequence: expected shape {}, found {}", i,
             to_string(Extents(shape.data(), rank)), to_string(part.shape()));
      }
      length += part.dim(axis_);
    }
    shape[axis_] = length;
    const View& out = call.allocate(0, Extents(shape.data(), rank));
    for (int64_t i = 0, start = 0; i < in.dim(0); ++i, start += part.dim(axis_)) {
      take(in, i, element, part);
      copy_into(call.device(), part, out, axis_, start);
    }
  }

 private:
  /// Points `part`, which has the output's rank, at an element.
  void take(const View& sequence, int64_t index, View& element, View& part) const {
    BlockPool::peek(sequence.block, index, element);
    Sizes shape;
    Sizes strides;
    for (int axis = 0, from = 0; axis < part.rank(); ++axis) {
      const bool added = stack_ && axis == axis_;
      shape[axis] = added ? 1 : element.dim(from);
      strides[axis] = added ? 0 : element.stride(from++);
    }
    part.set_layout(shape.data(), strides.data());
    part.data = element.data;
  }

  int axis_;
  bool stack_;
  /// The sizes of an element, for when there is none.
  std::vector<Scalar> known_;
};

}  // namespace

std::optional<Lowered> lower_sequence(const Node& node, ScalarSource& sizes) {
  if (node.as<ops::MakeSequence>() != nullptr)
    return Lowered{make_kernel(&run_make), operands_of(node), Placement::Keep};
  if (const auto* insert = node.as<ops::SequenceInsert>()) {
    const auto run = [position = sizes.scalar(insert->position)](Call& call) {
      run_insert(call, call.size(position));
    };
    return Lowered{make_kernel(run), operands_of(node), Placement::Keep};
  }
  if (const auto* at = node.as<ops::SequenceAt>()) {
    const auto run = [position = sizes.scalar(at->position)](Call& call) {
      run_at(call, call.size(position));
    };
    return Lowered{make_kernel(run), operands_of(node), Placement::Own};
  }
  const auto* join = node.as<ops::SequenceConcat>();
  if (join == nullptr || node.output()->dtype() == DType::String) return std::nullopt;
  const Elements elements = node.inputs[0]->fact.elements.value_or(Elements());
  if (elements.rank != Elements::Rank::Known) return std::nullopt;
  std::vector<Scalar> known(elements.shape.size());
  std::ranges::transform(elements.shape, known.begin(),
                         [&](const std::optional<Dim>& size) { return sizes.scalar(size.value_or(0)); });
  return Lowered{std::make_unique<JoinKernel>(*join, std::move(known)), operands_of(node), Placement::Own};
}

}  // namespace unbent
