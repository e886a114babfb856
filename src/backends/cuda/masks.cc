// Indexing by a mask: count in chunks, scan the counts, then each true element knows its place.

#include <algorithm>

#include "backends/cuda/movement.h"
#include "backends/cuda/reductions.h"

namespace unbent::cuda {
namespace {

class CountedMask {
 public:
  /// The mask lies over the leading axes of the data, and repeats along the others.
  CountedMask(const Call& call, const View& mask, const View& data)
      : stream_(stream_of(call)), counts_(call, DType::I64, ceil_div(data.count(), Masking::kChunk) + 1) {
    arguments_.walk = walk_of(data.shape(), {strided(mask), strided(data)});
    arguments_.chunks = counts_.count();
    arguments_.counts = counts_.as<i64>();
    arguments_.rank = data.rank();
    std::ranges::copy(data.shape(), arguments_.shape);
    arguments_.element_size = static_cast<i64>(size_of(data.dtype()));
    run(Masking::kCount, nullptr, 0);
    scan_counts(call, counts_);
  }

  /// Waits for the GPU.
  int64_t total() const {
    LocalView last(DType::I64, 0);
    last.set_dense_layout(nullptr);
    last.data = counts_.data + counts_.bytes() - sizeof(int64_t);
    return *stream_.download(last).data<int64_t>();
  }

  /// Into a dense [rank, total].
  void list(const View& coordinates) { run(Masking::kList, coordinates.data, coordinates.dim(1)); }

  void run(Masking::Task task, void* packed, int64_t total, void* out = nullptr) {
    arguments_.task = task;
    arguments_.total = total;
    arguments_.packed = packed;
    arguments_.out = out;
    stream_.launch(Builtin::Masking, for_warps(arguments_.chunks), arguments_);
  }

 private:
  const Stream& stream_;
  Temporary counts_;
  Masking arguments_{};
};

/// If not, its coordinates may still be in range, so they have to be listed.
bool covers(const View& mask, const View& data) {
  return std::ranges::equal(mask.shape(), data.shape().first(mask.rank()));
}

/// Gives `use` the coordinates of the mask's true elements, as [count, rank].
void with_coordinates(const Call& call, const View& mask, int64_t count, FunctionRef<void(const View&)> use) {
  const Temporary listed(call, DType::I64, std::array<int64_t, 2>{mask.rank(), count});
  CountedMask(call, mask, mask).list(listed);
  LocalView transposed(DType::I64, 2);
  transposed.set_layout(std::array<int64_t, 2>{count, mask.rank()}.data(),
                        std::array<int64_t, 2>{1, count}.data());
  transposed.data = listed.data;
  use(transposed);
}

}  // namespace

Lowered lower_non_zero(const Node& node, Lowering& /*with*/) {
  // With no user, only the count is wanted: it is read from the shape.
  const auto run = [lists = !node.output()->users.empty()](Call& call) {
    const View& mask = call.input(0);
    CountedMask counted(call, mask, mask);
    const int64_t shape[] = {mask.rank(), counted.total()};
    lists ? counted.list(call.allocate(0, shape)) : call.output().set_dense_layout(shape);
  };
  return lowered_as(node, run, Placement::Own);
}

Lowered lower_masked_select(const Node& node, Lowering& with) {
  return lowered_as(node, [site = with.site](Call& call) {
    const View& data = call.input(0);
    const View& mask = call.input(1);
    const View& out = call.output();
    if (covers(mask, data)) return CountedMask(call, mask, data).run(Masking::kSelect, out.data, out.count());
    with_coordinates(call, mask, out.dim(0),
                     [&](const View& indices) { gather_nd(call, data, indices, 0, out, site); });
  });
}

Lowered lower_masked_scatter(const Node& node, Lowering& with) {
  Lowered lowered = lowered_as(node, [site = with.site](Call& call) {
    const View& data = call.input(0);
    const View& mask = call.input(1);
    const View& updates = call.input(2);
    const View& out = call.output();
    if (covers(mask, data))
      return CountedMask(call, mask, data).run(Masking::kScatter, updates.data, updates.count(), out.data);
    stream_of(call).copy(data, out);
    with_coordinates(call, mask, updates.dim(0),
                     [&](const View& indices) { scatter_nd(call, out, indices, updates, site); });
  });
  lowered.inputs[2].layout = Layout::Dense;
  return lowered;
}

}  // namespace unbent::cuda
