#include "kernels/cpu/reduce/pieces.h"

#include "base/memory.h"
#include "kernels/cpu/map/map.h"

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

}  // namespace

void reduce_in_pieces(const Strided& in, const MapProgram* program, DType dtype,
                      std::span<const Reduced> results, ThreadPool& pool) {
  constexpr int64_t kPieceElements = 8192;
  // Each part of the length adds a row to write and to read again.
  constexpr int64_t kFewestRows = 32;
  const auto [outer, length, inner] = Sizes{in.shape[0], in.shape[1], in.shape[2]};
  if (outer * inner == 0) return;
  const auto size = static_cast<int64_t>(size_of(dtype));
  const int64_t parts = std::max<int64_t>(1, length / std::max(kPieceElements / inner, kFewestRows));
  const int64_t rows = ceil_div(length, parts);
  const Sizes most{std::clamp<int64_t>(kPieceElements / std::max<int64_t>(rows * inner, 1), 1, outer), rows,
                   std::min(inner, kPieceElements / std::clamp<int64_t>(rows, 1, kFewestRows))};
  const int64_t bands = ceil_div(inner, most[2]);
  const bool finds_extremes = dtype == DType::F32 && inner == 1 && results.size() == 2 &&
                              results[0].combine == Combine::Min && results[1].combine == Combine::Max;
  const int64_t partials = parts > 1 ? outer * parts * inner : 0;
  const Scratch partial(std::ssize(results) * partials * size);

  pool.for_ranges(
      ceil_div(outer, most[0]) * parts * bands, grain_for(count_of(most) * 4),
      [&](int64_t begin, int64_t end) {
        const Scratch mapped(program != nullptr ? count_of(most) * size : 0);
        thread_local MapPlan map;
        for (int64_t task = begin; task < end; ++task) {
          const int64_t part = task / bands % parts;
          const Sizes start{task / bands / parts * most[0], length * part / parts, task % bands * most[2]};
          const Sizes shape{std::min(most[0], outer - start[0]), length * (part + 1) / parts - start[1],
                            std::min(most[2], inner - start[2])};
          const DenseStrides dense(shape);
          Strided piece{in.as() + ((start[0] * length + start[1]) * inner + start[2]) * in.element_size(),
                        in.dtype, shape, in.strides};
          if (program != nullptr) {
            const std::array arrays{piece, Strided{mapped.as<void>(), dtype, shape, dense}};
            map.prepare(*program, arrays);
            map.run(std::array{arrays[0].data, arrays[1].data}.data(), ThreadPool::serial());
            piece = arrays[1];
          }
          const auto place = [&](size_t i) {
            return (parts > 1 ? partial.as<std::byte>() + i * partials * size
                              : static_cast<std::byte*>(results[i].out)) +
                   ((start[0] * parts + part) * inner + start[2]) * size;
          };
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
  for (size_t i = 0; parts > 1 && i < results.size(); ++i) {
    const auto [combine, out] = results[i];
    reduce_middle(of_parts(combine),
                  {partial.as<std::byte>() + i * partials * size, dtype, shape, DenseStrides(shape)}, out,
                  inner, pool);
    if (combine != Combine::Mean) continue;
    with_native_type(dtype,
                     [count = outer * inner, terms = static_cast<double>(length), sums = out]<class T>(T) {
                       for (T& sum : std::span(static_cast<T*>(sums), count))
                         sum = static_cast<T>(static_cast<double>(sum) / terms);
                     });
  }
}

}  // namespace unbent::kernels
