#pragma once

// Depthwise convolutions, and those that neither cuDNN nor a product takes.

#include "kernels/cuda/epilogue.cuh"

namespace unbent::cuda {

/// The input that a tap brings to an output. It may lie outside the image.
template <ConvolutionForm F, int kAxis, class Index>
UNBENT_INLINE Index source_of(const Convolution& a, Index at, Index tap) {
  constexpr ConvolutionForm::Axis kWindow = F.axes[kAxis];
  const auto before = static_cast<Index>(a.axes[kAxis].before);
  if constexpr (!F.transposed) return at * kWindow.stride - before + tap * kWindow.dilation;
  const Index spread = at + before - tap * kWindow.dilation;
  return spread % kWindow.stride == 0 ? spread / kWindow.stride : -1;
}

/// Integers are summed as such, one at a time.
template <int kCount, class T>
UNBENT_INLINE auto load_factors(const T* from) {
  if constexpr (kSame<T, u32>) {
    return Vector<u32, 1>{{*from}};
  } else {
    return load_pack<kCount, true>(from);
  }
}

UNBENT_INLINE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
UNBENT_INLINE u32 multiply_add(u32 a, u32 b, u32 c) { return a * b + c; }

template <ConvolutionForm F>
UNBENT_INLINE void convolve(const Convolution& a) {
  using Index = Either<F.is_large != 0, i64, int>;
  using Sums = Vector<Either<F.x == kInt, u32, float>, F.pack>;
  constexpr ConvolutionForm::Axis kLast = F.axes[2];
  // A run takes a whole row of taps at once, and loads each pixel under them once.
  constexpr int kTaps = F.run > 1 ? kLast.size : 1;
  constexpr int kCells = (F.run - 1) * kLast.stride + (kTaps - 1) * kLast.dilation + 1;
  if (grid_thread() >= a.space.count) return;
  const auto narrow = [](i64 size) { return static_cast<Index>(size); };
  const auto is_inside = [&](int axis, Index cell) { return cell >= 0 && cell < narrow(a.axes[axis].input); };

  Index image = narrow(grid_thread());
  const Index channel = F.pack * take_coordinate(a.space, 0, image);
  Index at[3];
  repeat<3>([&](int i) { at[2 - i] = take_coordinate(a.space, 1 + i, image) * (i == 0 ? F.run : 1); });
  const Index inputs = F.is_depthwise ? 1 : narrow(a.inputs);
  const Index group = F.is_depthwise ? channel : channel / narrow(a.outputs);
  const Index pixel_stride = narrow(a.groups) * inputs;
  const auto* x = static_cast<const Stored<F.x>*>(a.x) + group * inputs;
  const auto* filter = static_cast<const Stored<F.weights>*>(a.weights) + group * narrow(a.group_stride) +
                       (F.is_depthwise ? 0 : (channel - group * narrow(a.outputs)) * narrow(a.output_stride));

  Sums sums[F.run] = {};
  const auto add_taps = [&](Index row, Index tap, Index first_cell, Index input) {
    Sums weights[kTaps];
    repeat<kTaps>([&](int k) {
      weights[k] =
          load_factors<F.pack>(filter + ((tap + k) * narrow(a.tap_stride) + input * narrow(a.input_stride)));
    });
    repeat<kCells>([&](int cell) {
      if (!is_inside(2, first_cell + cell)) return;
      const auto pixel =
          load_factors<F.is_depthwise ? F.pack : 1>(x + ((row + first_cell + cell) * pixel_stride + input));
      repeat<F.run * F.pack>([&](int i) {
        const int reach = cell - i / F.pack * kLast.stride;
        if (reach < 0 || reach % kLast.dilation != 0 || reach / kLast.dilation >= kTaps) return;
        auto& sum = sums[i / F.pack].at[i % F.pack];
        sum = multiply_add(pixel.at[F.is_depthwise ? i % F.pack : 0],
                           weights[reach / kLast.dilation].at[i % F.pack], sum);
      });
    });
  };
#pragma unroll 1
  for (Index i = 0; i < static_cast<Index>(F.axes[0].size) * F.axes[1].size; ++i) {
    const Index z = source_of<F, 0>(a, at[0], i / F.axes[1].size);
    const Index y = source_of<F, 1>(a, at[1], i % F.axes[1].size);
    if (!is_inside(0, z) || !is_inside(1, y)) continue;
    const Index row =
        ((image * narrow(a.axes[0].input) + z) * narrow(a.axes[1].input) + y) * narrow(a.axes[2].input);
#pragma unroll 1
    for (Index k = 0; k < kLast.size; k += kTaps) {
      const Index first_cell = source_of<F, 2>(a, at[2], k);
#pragma unroll 1
      for (Index input = 0; input < inputs && (F.run > 1 || is_inside(2, first_cell)); ++input)
        add_taps(row, i * kLast.size + k, first_cell, input);
    }
  }

  const Index row = ((image * narrow(a.axes[0].output) + at[0]) * narrow(a.axes[1].output) + at[1]) *
                    narrow(a.axes[2].output);
  repeat<F.run>([&](int i) {
    if (at[2] + i >= narrow(a.axes[2].output)) return;
    const Index position = (row + at[2] + i) * narrow(a.groups * a.outputs) + channel;
    Stored<F.out>* out = static_cast<Stored<F.out>*>(a.out) + position;
    if constexpr (F.x == kInt) {
      *out = sums[i].at[0];
    } else {
      store_pack(out, finished<F.epilogue>(a.epilogue, sums[i], position, channel));
    }
  });
}

}  // namespace unbent::cuda
