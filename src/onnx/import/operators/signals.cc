#include <numbers>

#include "onnx/import/operators/reading.h"
#include "ops/numerics.h"
#include "ops/sampling.h"

namespace unbent::onnx {
namespace {

/// Cut or padded with zeros to `size` along an axis.
Expr fitted(const Expr& x, int axis, const Dim& size) {
  const Dim kept = min(size, x->dim(axis));
  return x.slice(axis, 0, kept).pad(axis, 0, size - kept);
}

/// Of [..., n, 1 or 2].
Expr transformed(const Expr& x, bool inverse, bool onesided) {
  return x.with(x.builder().add(ops::Fourier(inverse, onesided), {x}));
}

/// From [N, time, parts] to [N, frames, length, parts].
Expr frames_of(const Expr& x, const Dim& length, const Dim& step) {
  if (length.is_constant() && step.is_constant() && length.value() > 0 && step.value() <= kMaxExtent)
    return x.with(x.builder().add(ops::Frames(length.value(), step.value()), {x}));
  return x.with(ops::Frames::gathered(x.builder(), x, length, step));
}

/// The real signal of `length` whose spectrum starts with `half`. Each bin stands for its mirror image too.
Expr from_half_spectrum(const Expr& half, const Dim& length) {
  const Expr bin = counting(half.builder(), length, 0, 2);
  const Expr images = ((bin > 0) & (bin * 2 < length)).to(half->dtype()) + 1;
  const Expr spectrum = fitted(fitted(half, -2, floor_div(length, 2) + 1), -2, length) * images;
  return transformed(spectrum, true, false).slice(-1, 0, 1);
}

void dft(Context& c) {
  const int rank = input_of_rank_from(c, 0, 2)->rank();
  const int64_t stated = c.has_input(2) ? c.concrete(c.size(2)) : c.integer("axis", c.opset() < 20 ? 1 : -2);
  const int axis = ops::normal_axis(stated, rank);
  if (axis == rank - 1) fail("the last axis holds the parts of a number, and cannot be transformed");
  const Expr x = input(c, 0).widened().move_axis(axis, -2);
  const bool gives_reals = c.flag("inverse") && c.flag("onesided");
  const Dim length = c.has_input(1) ? c.size(1) : gives_reals ? 2 * (x->dim(-2) - 1) : x->dim(-2);
  const Expr y = gives_reals ? from_half_spectrum(x, length)
                             : transformed(fitted(x, -2, length), c.flag("inverse"), c.flag("onesided"));
  c.set_output(y.move_axis(-2, axis).to(c.input(0)->dtype()));
}

void stft(Context& c) {
  // PyTorch leaves out the last axis of a real signal.
  const Expr x = (c.input(0)->rank() == 2 ? input(c, 0).unsqueeze(2) : input(c, 0, 3)).widened();
  const Dim step = c.size(1);
  const Dim length = c.has_input(3) ? c.size(3) : c.has_input(2) ? input(c, 2, 1)->dim(0) : x->dim(1);
  c.b.require(less(0, step), "the step between frames must be positive, but is {}", {step});
  Expr frames = frames_of(x, length, step);
  if (c.has_input(2)) frames = frames * input(c, 2).widened().reshape({length, 1});
  c.set_output(transformed(frames, false, c.flag("onesided", true)).to(c.input(0)->dtype()));
}

void cosine_window(Context& c, double constant, double first, double second) {
  const Dim size = c.size(c.input(0));
  const Expr angle = counting(c.b, size).to(DType::F64) * (2 * std::numbers::pi) /
                     max(c.flag("periodic", true) ? size : size - 1, 1);
  const Expr window = constant - angle.apply(Fn::Cos) * first + (angle * 2).apply(Fn::Cos) * second;
  c.set_output(window.to(c.dtype("output_datatype", DType::F32)));
}

void hann_window(Context& c) { cosine_window(c, 0.5, 0.5, 0); }
void blackman_window(Context& c) { cosine_window(c, 0.42, 0.5, 0.08); }
void exact_hamming_window(Context& c) { cosine_window(c, 25.0 / 46, 21.0 / 46, 0); }
void hamming_window(Context& c) { cosine_window(c, c.real("alpha", 0.54F), c.real("beta", 0.46F), 0); }

void mel_weight_matrix(Context& c) {
  constexpr double kBreakHertz = 700;
  const Dim bands = c.size(c.input(0));
  const Dim length = c.size(1);
  const auto pitch = [&](size_t index) {
    return (scalar_input(c, index).to(DType::F64) / kBreakHertz + 1).apply(Fn::Log);
  };
  const Expr pitches =
      counting(c.b, bands + 2).to(DType::F64) * ((pitch(4) - pitch(3)) / (bands + 2)) + pitch(3);
  const DType dtype = c.dtype("output_datatype", DType::F32);
  // Whole numbers of bins, which float32 holds.
  const Expr edges = ((pitches.apply(Fn::Exp) - 1) * kBreakHertz * (length + 1) / c.size(2))
                         .apply(Fn::Floor)
                         .to(dtype == DType::F64 ? dtype : DType::F32);
  const Expr low = edges.slice(0, 0, bands).unsqueeze(1);
  const Expr centre = edges.slice(0, 1, bands).unsqueeze(1);
  const Expr high = edges.slice(0, 2, bands).unsqueeze(1);
  const Expr bin = counting(c.b, floor_div(length, 2) + 1).to(edges->dtype());
  const Expr slope = where(bin < centre, (bin - low) / (centre - low), (high - bin) / (high - centre));
  c.set_output(where(equals(bin, centre), 1, maximum(slope, 0)).to(dtype).transpose({1, 0}));
}

constexpr Operator kTable[] = {
    {"BlackmanWindow", blackman_window, {1, "output_datatype periodic"}},
    {"DFT", dft, {3, "axis inverse onesided"}},
    {"HammingWindow", exact_hamming_window, {1, "output_datatype periodic"}},
    {"HammingWindow", hamming_window, {1, "alpha beta output_datatype periodic"}, 29},
    {"HannWindow", hann_window, {1, "output_datatype periodic"}},
    {"MelWeightMatrix", mel_weight_matrix, {5, "output_datatype"}},
    {"STFT", stft, {4, "onesided"}},
};

}  // namespace

Operators signal_operators() { return kTable; }

}  // namespace unbent::onnx
