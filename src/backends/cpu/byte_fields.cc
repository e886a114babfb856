#include "ops/byte_fields.h"

#include <algorithm>

#include "backends/cpu/arrays.h"
#include "base/memory.h"
#include "kernels/cpu/decode/rows.h"
#include "kernels/cpu/map/program.h"
#include "kernels/cpu/nest.h"

namespace unbent::cpu {
namespace {

using enum ops::DecodeRows::Input;

template <int64_t kSize>
void copy_word(const std::byte* from, int64_t stride, std::byte* to) {
  if (stride == 1) return static_cast<void>(std::memcpy(to, from, kSize));
  for (int64_t i = 0; i < kSize; ++i, from += stride) to[i] = *from;
}

template <int64_t kSize>
void join_bytes(const ops::JoinBytes& op, Call& call) {
  const View& in = call.input(0);
  const View& out = call.output();
  const int64_t blocks = out.dim(1), stride = in.stride(1), step = op.block_bytes * stride;
  call.pool().for_ranges(out.dim(0), kernels::grain_for(in.dim(1)), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const std::byte* from = in.data + row * in.stride(0) + op.offset * stride;
      std::byte* to = out.data + row * out.stride(0) * kSize;
      for (int64_t i = 0; i < blocks; ++i) copy_word<kSize>(from + i * step, stride, to + i * kSize);
    }
  });
}

std::optional<Lowered> lower_join(const Node& node, Lowering& /*with*/) {
  return lowered_as(node, [op = *node.as<ops::JoinBytes>()](Call& call) {
    op.dtype == DType::F32 ? join_bytes<4>(op, call) : join_bytes<2>(op, call);
  });
}

std::optional<Lowered> lower_look_up(const Node& node, Lowering& /*with*/) {
  const auto& op = *node.as<ops::LookUpBytes>();
  const auto widen =
      op.widens ? std::optional(kernels::Conversion(Fn::Cast, op.dtype, DType::F32)) : std::nullopt;
  return lowered_as(node, [widen](Call& call) {
    const View& table = call.input(0);
    const View& indices = call.input(1);
    const int64_t width = table.dim(1);
    call.pool().for_ranges(indices.dim(0), kernels::grain_for(2 * width), [&](int64_t begin, int64_t end) {
      const Scratch gathered(width);
      for (int64_t row = begin; row < end; ++row) {
        const int64_t index = indices.as<int64_t>()[row * indices.stride(0)];
        const std::byte* from =
            table.data + (index >= 0 && index < table.dim(0) ? index : 0) * table.stride(0);
        if (table.stride(1) != 1 || (widen && reinterpret_cast<uintptr_t>(from) % 2 != 0)) {
          for (int64_t i = 0; i < width; ++i) gathered.as<std::byte>()[i] = from[i * table.stride(1)];
          from = gathered.as<std::byte>();
        }
        if (widen) {
          (*widen)(from, call.output().data + 2 * row * width, width / 2);
        } else {
          std::memcpy(call.output().data + row * width, from, width);
        }
      }
    });
  });
}

/// Some rows of a matrix, with a row for each block. They are one row, or else dense.
class ByBlock {
 public:
  ByBlock(const View& view, int64_t first, int64_t rows, int64_t blocks)
      : data_(view.data + first * view.stride(0) * static_cast<int64_t>(size_of(view.dtype()))),
        dtype_(view.dtype()),
        shape_{rows * blocks, view.dim(1) / blocks},
        strides_{view.dim(1) == 1 ? 1 : shape_[1] * view.stride(1), view.stride(1)} {}

  kernels::Strided strided() const { return {data_, dtype_, shape_, strides_}; }

 private:
  std::byte* data_;
  DType dtype_;
  std::array<int64_t, 2> shape_, strides_;
};

std::optional<Lowered> lower_decode(const Node& node, Lowering& /*with*/) {
  static_assert(ops::DecodeRows::kSpan == kernels::CodeLayout::kSpan);
  const ops::Codes& codes = node.as<ops::DecodeRows>()->codes;
  kernels::CodeLayout layout{.has_levels = !codes.levels.empty(), .zero = codes.zero};
  std::ranges::copy(codes.levels, layout.levels.begin());
  const int block_bytes = node.as<ops::DecodeRows>()->block_bytes;
  layout.add_bits(codes.low.places, codes.low.width, block_bytes);
  if (codes.high) layout.add_bits(codes.high->places, codes.high->width, block_bytes);
  const int64_t count = std::ssize(codes.low.places);
  const int64_t blocks = node.inputs[kBytes]->dim(1).value() / block_bytes;
  for (int64_t code = 0; code < count; code += ops::DecodeRows::kSpan)
    layout.groups.push_back(code * (node.inputs[kScales]->dim(1).value() / blocks) / count);
  return lowered_as(node, [layout = std::move(layout), blocks](Call& call) {
    const View& last = call.input(call.input_count() - 1);
    const bool is_dense = call.input(kBytes).is_dense() && call.input(kScales).is_dense() && last.is_dense();
    const int64_t all = call.output().dim(0), rows = is_dense ? all : 1;
    for (int64_t first = 0; first < all; first += rows) {
      const auto part = [&](const View& view) { return ByBlock(view, first, rows, blocks); };
      const ByBlock minima = part(last);
      const kernels::Strided subtracted = minima.strided();
      kernels::decode_rows(layout, part(call.input(kBytes)).strided(), part(call.input(kScales)).strided(),
                           call.input_count() > kMinima ? &subtracted : nullptr,
                           part(call.output()).strided(), call.pool());
    }
  });
}

const Lowers<ops::JoinBytes> kJoinLowering(lower_join, nullptr, always);
const Lowers<ops::LookUpBytes> kLookUpLowering(lower_look_up, nullptr, always);
const Lowers<ops::DecodeRows> kDecodeLowering(lower_decode, nullptr, always);

}  // namespace
}  // namespace unbent::cpu
