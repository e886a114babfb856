#include "kernels/cpu/product/formats/wide.h"

#include "kernels/cpu/move/tile.h"
#include "kernels/cpu/nest.h"

namespace unbent::kernels {
namespace {

const Tile& tile_for(DType dtype) {
  static const std::array kTiles{&best_tile(Left::Doubles, Right::Wide),
                                 &best_tile(Left::Int32s, Right::Wide),
                                 &best_tile(Left::Int64s, Right::Wide)};
  return *kTiles[dtype == DType::F64 ? 0 : dtype == DType::I32 ? 1 : 2];
}

}  // namespace

int64_t WideWeights::bytes_for(DType dtype, int64_t depth, int64_t columns) {
  return depth *
         round_up(columns * static_cast<int64_t>(size_of(dtype)), tile_for(dtype).columns * kWordBytes);
}

WideWeights::WideWeights(const Strided& source, std::byte* room, ThreadPool& pool)
    : PackedWeights(source.shape[0], source.shape[1] * source.element_size() / kWordBytes),
      tile_(&tile_for(source.dtype)),
      panels_(room) {
  const int64_t size = source.element_size();
  const int64_t width = tile_->columns * kWordBytes / size;
  const int64_t bytes = depth() * width * size;
  const TileCopy copy(size, {source.strides[0], source.strides[1]}, {width, 1});
  pool.for_ranges(ceil_div(source.shape[1], width), grain_for(bytes), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t count = std::min(width, source.shape[1] - i * width);
      if (count * size < tile_->form_for(count * size / kWordBytes).columns * kWordBytes)
        std::memset(room + i * bytes, 0, bytes);
      copy(source.as() + i * width * source.strides[1] * size, room + i * bytes, depth(), count);
    }
  });
}

}  // namespace unbent::kernels
