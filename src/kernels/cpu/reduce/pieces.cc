#include "kernels/cpu/reduce/pieces.h"

#include "base/memory.h"
#include "kernels/cpu/map/map.h"
#include "kernels/cpu/reduce/byte_sums.h"
#include "kernels/cpu/slabs.h"

namespace unbent::kernels {
namespace {

using Sizes = std::array<int64_t, 3>;

Combine of_parts(Combine whole) { return whole == Combine::Mean ? Combine::Sum : whole; }

/// `out` is [outer, inner], with rows that are `out_stride` apart.
void reduce_middle(Combine combine, const Strided& in, void* out, int64_t out_stride, ThreadPool& pool) {
  const Sizes shape{in.shape[0], 1, in.shape[2]};
  const Sizes strides{out_stride, 0, 1};
  const Strided to{out, in.dtype, shape, strides};
  ReducePlan plan;
  plan.prepare(combine, in, to, 1U << 1);
  plan.run(in, to, pool);
}

/// Whether they are nothing but a cast of dense bytes or bools.
bool are_widened_bytes(const Terms& terms) {
  if (terms.program == nullptr || terms.program->steps.size() != 1 || terms.inputs.size() != 1) return false;
  const MapStep& step = terms.program->steps[0];
  const Strided& x = terms.inputs[0];
  return step.fn == Fn::Cast && step.args[0] == 0 && step.quantisation == Quantisation() &&
         (x.dtype == DType::U8 || x.dtype == DType::I8 || x.dtype == DType::Bool) &&
         is_dense(x.shape, x.strides);
}

/// Writes the terms of a piece, which is a slab of the outer, of the reduced and of the inner axes.
void map_piece(const Terms& terms, const std::array<Slab, 3>& piece, void* out) {
  using Axes = std::array<int64_t, kMaxRank>;
  thread_local std::vector<Axes> shapes;
  thread_local std::vector<Strided> arrays;
  thread_local MapPlan map;
  const size_t rank = terms.shape.size();
  const size_t inputs = terms.inputs.size();
  shapes.resize(inputs + 1);
  arrays.assign(terms.inputs.begin(), terms.inputs.end());
  for (size_t axis = 0; axis < rank; ++axis) {
    const size_t group = axis < terms.first ? 0 : axis < terms.end ? 1 : 2;
    const size_t own = axis - std::array{size_t{0}, terms.first, terms.end}[group];
    shapes[inputs][axis] = piece[group].size[own];
    for (size_t i = 0; i < inputs; ++i) {
      const bool repeats = arrays[i].shape[axis] == 1;
      shapes[i][axis] = repeats ? 1 : piece[group].size[own];
      if (!repeats)
        arrays[i].data =
            arrays[i].as() + piece[group].start[own] * arrays[i].strides[axis] * arrays[i].element_size();
    }
  }
  const DenseStrides dense({shapes[inputs].data(), rank});
  arrays.push_back({out, terms.dtype, {}, dense});
  void* data[MapProgram::kMostColumns];
  for (size_t i = 0; i <= inputs; ++i) {
    arrays[i].shape = Extents(shapes[i]).first(rank);
    data[i] = arrays[i].data;
  }
  map.prepare(*terms.program, arrays);
  map.run(data, ThreadPool::serial());
}

}  // namespace

void reduce_in_pieces(const Terms& terms, std::span<const Reduced> results, ThreadPool& pool) {
  constexpr int64_t kPieceBytes = 40 << 10;
  static_assert(kPieceBytes < kMostSummedBytes);
  // Each part of the length adds a row to write and to read again.
  constexpr int64_t kFewestRows = 32;
  const std::array axes{terms.shape.first(terms.first),
                        terms.shape.subspan(terms.first, terms.end - terms.first),
                        terms.shape.subspan(terms.end)};
  const int64_t outer = count_of(axes[0]);
  const int64_t length = count_of(axes[1]);
  const int64_t inner = count_of(axes[2]);
  const DType dtype = terms.dtype;
  const auto size = static_cast<int64_t>(size_of(dtype));
  const Sizes strides{length * inner, inner, 1};
  if (outer * inner == 0) return;
  if (length == 0) {
    for (const auto [combine, out] : results)
      reduce_middle(combine, {nullptr, dtype, Sizes{outer, 0, inner}, strides}, out, inner, pool);
    return;
  }
  const bool sums_bytes = results.size() == 1 && of_parts(results[0].combine) == Combine::Sum &&
                          are_widened_bytes(terms) &&
                          (inner == 1 ? length >= 256 : inner >= 32 && length >= 8);
  const bool maps = terms.program != nullptr && !sums_bytes;
  const int64_t read_size = maps ? size : terms.inputs[0].element_size();
  const int64_t elements = kPieceBytes / read_size;
  const int64_t rows = std::min(length, std::max(elements / inner, kFewestRows));
  const Sizes most{std::clamp<int64_t>(elements / (rows * inner), 1, outer), rows,
                   std::min(inner, elements / rows)};
  const std::array cuts{Slabs(axes[0], most[0]), Slabs(axes[1], most[1]), Slabs(axes[2], most[2])};
  const int64_t parts = cuts[1].count();
  const int64_t bands = cuts[2].count();
  const bool finds_extremes = dtype == DType::F32 && inner == 1 && results.size() == 2 &&
                              results[0].combine == Combine::Min && results[1].combine == Combine::Max;
  const int64_t partials = parts > 1 ? outer * parts * inner : 0;
  const Scratch partial(std::ssize(results) * partials * size);

  pool.for_ranges(
      cuts[0].count() * parts * bands, grain_for(count_of(most) * read_size),
      [&](int64_t begin, int64_t end) {
        const Scratch mapped(maps ? count_of(most) * size : 0);
        for (int64_t task = begin; task < end; ++task) {
          const int64_t part = task / bands % parts;
          const std::array slabs{cuts[0][task / bands / parts], cuts[1][part], cuts[2][task % bands]};
          const Sizes shape{slabs[0].items, slabs[1].items, slabs[2].items};
          const DenseStrides dense(shape);
          Strided piece{mapped.as<void>(), dtype, shape, dense};
          if (maps) {
            map_piece(terms, slabs, piece.data);
          } else {
            piece.data = terms.inputs[0].as() +
                         ((slabs[0].first * length + slabs[1].first) * inner + slabs[2].first) * read_size;
            piece.dtype = terms.inputs[0].dtype;
            piece.strides = strides;
          }
          const auto place = [&](size_t i) {
            return (parts > 1 ? partial.as<std::byte>() + i * partials * size
                              : static_cast<std::byte*>(results[i].out)) +
                   ((slabs[0].first * parts + part) * inner + slabs[2].first) * size;
          };
          if (sums_bytes) {
            sum_bytes(piece, dtype, place(0), parts * inner);
            continue;
          }
          if (finds_extremes && shape[0] == 1) {
            std::tie(*reinterpret_cast<float*>(place(0)), *reinterpret_cast<float*>(place(1))) =
                extremes_of(piece.as<float>(), shape[1]);
            continue;
          }
          for (size_t i = 0; i < results.size(); ++i) {
            reduce_middle(parts > 1 ? of_parts(results[i].combine) : results[i].combine, piece, place(i),
                          parts * inner, ThreadPool::serial());
          }
        }
      });

  const Sizes shape{outer, parts, inner};
  for (size_t i = 0; (parts > 1 || sums_bytes) && i < results.size(); ++i) {
    const auto [combine, out] = results[i];
    if (parts > 1) {
      reduce_middle(of_parts(combine),
                    {partial.as<std::byte>() + i * partials * size, dtype, shape, DenseStrides(shape)}, out,
                    inner, pool);
    }
    if (combine != Combine::Mean) continue;
    with_native_type(dtype,
                     [count = outer * inner, divisor = static_cast<double>(length), sums = out]<class T>(T) {
                       for (T& sum : std::span(static_cast<T*>(sums), count))
                         sum = static_cast<T>(static_cast<double>(sum) / divisor);
                     });
  }
}

}  // namespace unbent::kernels
