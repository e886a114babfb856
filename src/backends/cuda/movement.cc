#include "backends/cuda/movement.h"

#include <algorithm>
#include <bit>

#include "backends/common/builtins.h"
#include "backends/cuda/reductions.h"
#include "ops/movement.h"

namespace unbent::cuda {
namespace {

/// With as many threads for each walk as it is worth.
void scatter_in_order(const Call& call, const Function& function, Indexing indexing) {
  constexpr int64_t kEnoughThreads = 1 << 16;
  constexpr int64_t kLeastSteps = 64;
  constexpr int64_t kMostBuckets = 1024;
  constexpr int64_t kMostPlaces = 1 << 21;
  const Stream& stream = stream_of(call);
  const int64_t walks = indexing.walk.space.count;
  const int64_t steps = indexing.serial.space.count;
  Buckets& buckets = indexing.buckets;
  const int64_t wanted = std::min({steps / kLeastSteps, kEnoughThreads / walks, kMostBuckets});
  buckets.count = static_cast<i64>(std::bit_floor<uint64_t>(std::max<int64_t>(wanted, 1)));
  std::optional<Temporary> places;
  std::optional<Temporary> sorted;
  if (buckets.count > 1) {
    const auto is_zero = [](i64 stride) { return stride == 0; };
    buckets.walks =
        std::ranges::all_of(indexing.walk.arrays[Indexing::kIndices].strides, is_zero) ? 1 : walks;
    buckets.chunks = std::min(steps / kLeastSteps, kMostPlaces / (buckets.walks * buckets.count));
    buckets.chunk_steps = ceil_div(steps, buckets.chunks);
    buckets.places =
        places.emplace(call, DType::I64, buckets.walks * buckets.count * buckets.chunks).as<i64>();
    buckets.steps = sorted.emplace(call, DType::I64, buckets.walks * steps).as<i64>();
    stream.launch(Builtin::SortSteps, for_threads(buckets.walks * buckets.chunks), indexing);
    scan_counts(call, *places);
    ++indexing.round;
    stream.launch(Builtin::SortSteps, for_threads(buckets.walks * buckets.chunks), indexing);
  }
  stream.launch(function, for_threads(walks * buckets.count), bytes_of(indexing));
}

/// How indices pair values with data, over the shape of the values.
class Pairing {
 public:
  Pairing(const View& values, const View& data, const View& indices)
      : values_(values),
        data_(data),
        indices_(indices),
        operands_{strided(values), {data.data}, {indices.data}} {
    arguments_.element_size = static_cast<i64>(size_of(data.dtype()));
  }

  /// Says that `count` axes of the values, from `first` on, run along those of the data or of the indices.
  void along_data(int first, int from, int count) { pair(Indexing::kData, data_, first, from, count); }
  void along_indices(int first, int from, int count) {
    pair(Indexing::kIndices, indices_, first, from, count);
  }

  /// The axes of the data that the indices choose along; with several, the last axis of the indices does.
  void index(int first, int depth) {
    arguments_.depth = depth;
    arguments_.index_stride = depth > 1 ? indices_.stride(-1) : 0;
    std::copy_n(data_.shape().begin() + first, depth, arguments_.sizes);
    std::copy_n(data_.strides().begin() + first, depth, arguments_.strides);
  }

  /// `serial` has a bit for each axis that one thread walks.
  Indexing arguments(const Call& call, const std::string& site, uint32_t serial = 0) {
    const SplitShape split(values_.shape(), serial);
    arguments_.walk = walk_of(split.outer(), operands_);
    arguments_.serial = walk_of(split.inner(), operands_);
    arguments_.fault = stream_of(call).fault();
    arguments_.site = &site;
    return arguments_;
  }

  void gather(const Call& call, const std::string& site, const void* fill = nullptr) {
    arguments_.fill = fill;
    stream_of(call).launch(Builtin::Gather, for_threads(values_.count()), arguments(call, site));
  }

  /// The data is dense, and values that differ only along the `serial` axes may meet. Unless it
  /// `reduces`, the last value wins and `in_order` may be null.
  void scatter(const Call& call, const std::string& site, uint32_t serial, const Function* in_order,
               bool reduces) {
    constexpr int64_t kLongestWalk = 16;
    if (values_.count() == 0) return;
    if (data_.block != nullptr) data_.block->mirror.clear();
    Indexing indexing = arguments(call, site, serial);
    if (reduces || (in_order != nullptr && indexing.serial.space.count <= kLongestWalk))
      return scatter_in_order(call, *in_order, indexing);
    const Temporary claims(call, DType::I64, data_.count());
    indexing = arguments(call, site);
    indexing.claims = claims.as<i64>();
    for (; indexing.round < 3; ++indexing.round)
      stream_of(call).launch(Builtin::ScatterInRounds, for_threads(values_.count()), indexing);
  }

 private:
  void pair(int operand, const View& view, int first, int from, int count) {
    std::copy_n(view.strides().begin() + from, count, operands_[operand].strides.begin() + first);
  }

  const View& values_;
  const View& data_;
  const View& indices_;
  Strided operands_[3];
  Indexing arguments_{};
};

Pairing by_elements(const View& values, const View& data, const View& indices, int axis) {
  Pairing pairing(values, data, indices);
  pairing.along_data(0, 0, axis);
  pairing.along_data(axis + 1, axis + 1, data.rank() - axis - 1);
  pairing.along_indices(0, 0, indices.rank());
  pairing.index(axis, 1);
  return pairing;
}

Pairing by_coordinates(const View& values, const View& data, const View& indices, int batch_axes) {
  const int tuples = indices.rank() - 1;
  const auto depth = static_cast<int>(indices.dim(-1));
  Pairing pairing(values, data, indices);
  pairing.along_data(0, 0, batch_axes);
  pairing.along_data(tuples, batch_axes + depth, values.rank() - tuples);
  pairing.along_indices(0, 0, tuples);
  pairing.index(batch_axes, depth);
  return pairing;
}

Pairing by_slices(const View& values, const View& data, const View& indices, int axis) {
  Pairing pairing(values, data, indices);
  pairing.along_data(0, 0, axis);
  pairing.along_data(axis + indices.rank(), axis + 1, data.rank() - axis - 1);
  pairing.along_indices(axis, 0, indices.rank());
  pairing.index(axis, 1);
  return pairing;
}

uint32_t tuple_axes(const View& indices) { return (1U << (indices.rank() - 1)) - 1; }

std::shared_ptr<const Function> scatter_function(DType dtype, ops::Reduction reduction, Lowering& with) {
  const std::string type = reduction == ops::Reduction::None ? fmt::format("u{}", 8 * size_of(dtype))
                                                             : std::string(type_name(dtype));
  return with.module.add({"movement", "Indexing", call_text("scatter", type, reduction)});
}

}  // namespace

void view_box(const View& whole, const Strides& corner, Extents shape, View& part) {
  part.set_layout(shape.data(), whole.strides().data());
  part.data = whole.data;
  for (int axis = 0; axis < whole.rank(); ++axis)
    part.data += corner[axis] * whole.stride(axis) * static_cast<int64_t>(size_of(whole.dtype()));
}

void CopyGroup::add(const View& part, const View& whole, int axis, int64_t start) {
  // A larger one gains more by moving 16 bytes at a time.
  constexpr int64_t kSmall = 1 << 16;
  if (part.count() == 0) return;
  if (part.count() > kSmall || part.rank() > kMaxAxes) return copy_into(stream_, part, whole, axis, start);
  Strides corner{};
  corner[axis] = start;
  LocalView place(part.dtype(), part.rank());
  view_box(whole, corner, part.shape(), place);
  pending_.copies[count_] = {walk_of(part.shape(), {strided(part), strided(place)}),
                             static_cast<i64>(size_of(part.dtype()))};
  pending_.ends[count_] = (count_ > 0 ? pending_.ends[count_ - 1] : 0) + for_batches(part.count());
  if (++count_ == Copies::kMost) launch();
}

void CopyGroup::launch() {
  if (count_ > 0) stream_.launch(Builtin::CopySeveral, pending_.ends[count_ - 1], pending_);
  pending_ = {};
  count_ = 0;
}

void gather_nd(const Call& call, const View& data, const View& indices, int batch_axes, const View& out,
               const std::string& site) {
  by_coordinates(out, data, indices, batch_axes).gather(call, site);
}

void scatter_nd(const Call& call, const View& data, const View& indices, const View& updates,
                const std::string& site) {
  by_coordinates(updates, data, indices, 0).scatter(call, site, tuple_axes(indices), nullptr, false);
}

Lowered lower_concat(const Node& node, Lowering& /*with*/) {
  return lowered_as(node, [axis = node.as<ops::Concat>()->axis](Call& call) {
    CopyGroup copies(call);
    int64_t start = 0;
    for (size_t i = 0; i < call.input_count(); start += call.input(i++).dim(axis))
      copies.add(call.input(i), call.output(), axis, start);
    copies.launch();
  });
}

Lowered lower_pad(const Node& node, Lowering& with) {
  return lowered_as(node, [before = with.sizes.scalars(node.as<ops::Pad>()->before)](Call& call) {
    const View& x = call.input(0);
    if (call.output().count() > x.count()) stream_of(call).fill(call.input(1).data, call.output());
    LocalView inside(x.dtype(), x.rank());
    view_box(call.output(), read_sizes(call, before), x.shape(), inside);
    stream_of(call).copy(x, inside);
  });
}

Lowered lower_gather(const Node& node, Lowering& with) {
  return lowered_as(node, [axis = node.as<ops::Gather>()->axis, site = with.site](Call& call) {
    by_slices(call.output(), call.input(0), call.input(1), axis).gather(call, site);
  });
}

Lowered lower_gather_rows(const Node& node, Lowering& with) {
  return lowered_as(node, [site = with.site](Call& call) {
    const View& indices = call.input(1);
    const int64_t shape[] = {indices.dim(0), indices.dim(1), call.input(0).dim(1)};
    LocalView out(call.output().dtype(), 3);
    out.set_dense_layout(shape);
    out.data = call.output().data;
    by_slices(out, call.input(0), indices, 0).gather(call, site, call.input(2).data);
  });
}

Lowered lower_gather_elements(const Node& node, Lowering& with) {
  return lowered_as(node, [axis = node.as<ops::GatherElements>()->axis, site = with.site](Call& call) {
    by_elements(call.output(), call.input(0), call.input(1), axis).gather(call, site);
  });
}

Lowered lower_gather_nd(const Node& node, Lowering& with) {
  return lowered_as(node, [batch_axes = node.as<ops::GatherND>()->batch_axes, site = with.site](Call& call) {
    gather_nd(call, call.input(0), call.input(1), batch_axes, call.output(), site);
  });
}

Lowered lower_scatter_elements(const Node& node, Lowering& with) {
  const auto& op = *node.as<ops::ScatterElements>();
  auto run = [op, function = scatter_function(node.output()->dtype(), op.reduction, with),
              site = with.site](Call& call) {
    by_elements(call.input(1), call.output(), call.input(0), op.axis)
        .scatter(call, site, 1U << op.axis, function.get(), !op.moves(0));
  };
  return lowered_as(node, std::move(run), Placement::InPlace);
}

Lowered lower_scatter_nd(const Node& node, Lowering& with) {
  const auto& op = *node.as<ops::ScatterND>();
  auto run = [reduces = !op.moves(0), function = scatter_function(node.output()->dtype(), op.reduction, with),
              site = with.site](Call& call) {
    const View& indices = call.input(0);
    by_coordinates(call.input(1), call.output(), indices, 0)
        .scatter(call, site, tuple_axes(indices), function.get(), reduces);
  };
  return lowered_as(node, std::move(run), Placement::InPlace);
}

}  // namespace unbent::cuda
