// The sequence ops that loops use at each step. None copies an element, except to join them.

#include "ops/sequences.h"

#include <algorithm>

#include "backends/common/backend.h"
#include "backends/common/builtins.h"
#include "base/cancellation.h"
#include "base/shape.h"
#include "passes/rewriter.h"

namespace unbent {
namespace {

void run_make(const Call& call) {
  const auto length = static_cast<int64_t>(call.input_count());
  call.output().set_dense_layout(&length);
  call.blocks().assign(call.output(), call.blocks().new_sequence());
  for (size_t i = 0; i < call.input_count(); ++i) call.blocks().push(call.output().block, call.input(i));
}

/// Changes the sequence that a kernel gets as its output, in place unless something else sees its block.
/// The block may hold more elements than the sequence: erased ones, until an insertion takes their places.
class SequenceEditor {
 public:
  explicit SequenceEditor(const Call& call)
      : blocks_(call.blocks()), view_(call.output()), length_(view_.dim(0)) {}

  void insert(int64_t position, const View& tensor) {
    // No other view sees past the end of the block.
    if (position < std::ssize(view_.block->elements)) own();
    put(length_, tensor);
    move(length_, position);
    resize(length_ + 1);
  }

  void erase(int64_t position) {
    if (position < length_ - 1) own();
    move(position, length_ - 1);
    resize(length_ - 1);
  }

  /// The first half of `replace`: the sequence is shorter, but its elements are where they were.
  void begin_replacing() { resize(length_ - 1); }

  /// Erases and then inserts, and moves only the elements between the two positions.
  void replace(int64_t erased, int64_t position, const View& tensor) {
    resize(length_ + 1);
    own();
    put(erased, tensor);
    move(erased, position);
  }

 private:
  void resize(int64_t length) {
    length_ = length;
    view_.set_dense_layout(&length_);
  }

  /// A copy also drops the layouts that elements of a lower rank have left behind.
  void own() {
    const Block* block = view_.block;
    if (block->references == 1 && block->layouts.size() <= block->elements.size() * 4 * kMaxRank) return;
    HeldView earlier(blocks_, view_.dtype(), view_.rank());
    blocks_.share(earlier, view_);
    blocks_.assign(view_, blocks_.new_sequence());
    for (int64_t i = 0; i < length_; ++i) {
      LocalView element(view_.dtype(), block->elements[i].rank);
      BlockPool::peek(block, i, element);
      blocks_.push(view_.block, element);
    }
  }

  void put(int64_t index, const View& tensor) {
    Block* block = view_.block;
    if (index == std::ssize(block->elements)) return blocks_.push(block, tensor);
    Block::Element& element = block->elements[index];
    if (tensor.rank() > element.rank) {
      block->layouts.resize(block->layouts.size() + 2 * tensor.shape().size());
      element.layout = block->layouts.size() - 2 * tensor.shape().size();
    }
    std::ranges::copy(tensor.strides(),
                      std::ranges::copy(tensor.shape(), block->layouts.data() + element.layout).out);
    // A view that stands for the element passes its reference from the old tensor to the new.
    LocalView holder(tensor.dtype(), 0);
    holder.block = element.block;
    blocks_.assign(holder, tensor.block, tensor.data);
    element = {tensor.data, tensor.block, tensor.rank(), element.layout};
  }

  void move(int64_t from, int64_t to) {
    const auto first = view_.block->elements.begin();
    if (from < to) std::rotate(first + from, first + from + 1, first + to + 1);
    if (to < from) std::rotate(first + to, first + from, first + from + 1);
  }

  BlockPool& blocks_;
  View& view_;
  int64_t length_;
};

/// The erasure that a sequence comes from, if one insertion alone sees it, as in `rows[i] = row`.
const ops::SequenceErase* erasure_to_refill(const Value* sequence) {
  const Node* user = passes::sole_user(sequence);
  return user != nullptr && user->as<ops::SequenceInsert>() != nullptr
             ? sequence->made_by<ops::SequenceErase>()
             : nullptr;
}

std::unique_ptr<const Kernel> erase_kernel(const Node& node, Scalar position) {
  if (erasure_to_refill(node.output()) != nullptr)
    return make_kernel([](Call& call) { SequenceEditor(call).begin_replacing(); });
  return make_kernel([position](Call& call) { SequenceEditor(call).erase(call.size(position)); });
}

std::unique_ptr<const Kernel> insert_kernel(const Node& node, Scalar position, ScalarSource& sizes) {
  if (const ops::SequenceErase* erasure = erasure_to_refill(node.inputs[0])) {
    return make_kernel([position, erased = sizes.scalar(erasure->position)](Call& call) {
      SequenceEditor(call).replace(call.size(erased), call.size(position), call.input(0));
    });
  }
  return make_kernel(
      [position](Call& call) { SequenceEditor(call).insert(call.size(position), call.input(0)); });
}

void run_at(const Call& call, int64_t position) {
  View& out = call.output();
  call.blocks().release(out);
  BlockPool::peek(call.input(0).block, position, out);
  if (out.block != nullptr) ++out.block->references;
}

/// Each piece is a view of the whole.
void run_split(const Call& call, const ops::SplitToSequence& op) {
  const View& whole = call.input(0);
  const auto* queue = dynamic_cast<const Queue*>(&call.device());
  const Shape lengths = op.checked_lengths(
      queue != nullptr ? queue->download(call.input(1)) : borrow(call.input(1)), whole.dim(op.axis));
  const int64_t count = std::ssize(lengths);
  call.output().set_dense_layout(&count);
  call.blocks().assign(call.output(), call.blocks().new_sequence());
  LocalView piece(whole.dtype(), whole.rank() - (op.keep_axis ? 0 : 1));
  piece.block = whole.block;
  piece.data = whole.data;
  Sizes shape;
  Sizes strides;
  for (int axis = 0; axis < piece.rank(); ++axis) {
    const int from = op.keep_axis || axis < op.axis ? axis : axis + 1;
    shape[axis] = whole.dim(from);
    strides[axis] = whole.stride(from);
  }
  for_each_polled(0, count, [&](int64_t i) {
    if (op.keep_axis) shape[op.axis] = lengths[i];
    piece.set_layout(shape.data(), strides.data());
    call.blocks().push(call.output().block, piece);
    if (whole.count() > 0)
      piece.data += lengths[i] * whole.stride(op.axis) * static_cast<int64_t>(size_of(whole.dtype()));
  });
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
  if (const auto* insert = node.as<ops::SequenceInsert>())
    return Lowered{insert_kernel(node, sizes.scalar(insert->position), sizes), operands_of(node),
                   Placement::InPlace};
  if (const auto* erase = node.as<ops::SequenceErase>())
    return Lowered{erase_kernel(node, sizes.scalar(erase->position)), operands_of(node), Placement::InPlace};
  if (const auto* at = node.as<ops::SequenceAt>()) {
    const auto run = [position = sizes.scalar(at->position)](Call& call) {
      run_at(call, call.size(position));
    };
    return Lowered{make_kernel(run), operands_of(node), Placement::Own};
  }
  if (const auto* split = node.as<ops::SplitToSequence>()) {
    return Lowered{make_kernel([op = *split](Call& call) { run_split(call, op); }), operands_of(node),
                   Placement::Keep};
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
