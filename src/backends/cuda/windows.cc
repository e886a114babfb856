#include <algorithm>
#include <numeric>

#include "backends/common/window.h"
#include "backends/cuda/dnn.h"
#include "backends/cuda/epilogue.h"
#include "backends/cuda/movement.h"
#include "backends/cuda/specialised.h"
#include "ops/build.h"

namespace unbent::cuda {
namespace {

/// Over `x`, which is dense.
Sliding sliding_of(const LoweredWindow& window, const Call& call, const View& x) {
  const View& out = call.output();
  Sliding sliding{floats_of(x), floats_of(out), out.count(), out.dim(-1)};
  window.bind(call, x, sliding.axes);
  return sliding;
}

/// Whether cuDNN, which pads both ends alike, gives this many outputs.
bool pads_alike(const WindowAxis& axis) {
  const int64_t room = axis.input + 2 * axis.before - (axis.size - 1) * axis.dilation - 1;
  return room >= 0 && room / axis.stride + 1 == axis.output;
}

class ConvKernel final : public Kernel {
 public:
  /// Adds all but x to the `inputs`.
  ConvKernel(const Node& node, std::vector<KernelInput>& inputs, Lowering& with)
      : ConvKernel(node, as_fused(node), inputs, with) {}

  void run(Call& call) const override {
    if (call.output().count() == 0) return;
    if (!uses_library_ || !run_in_library(call)) run_directly(call);
  }

  double flops(Call& call) const override {
    const View& repeated = transposed_ ? call.input(0) : call.output();
    const int64_t depth = weights_of(call).count() / std::max<int64_t>(repeated.dim(-1), 1);
    return 2 * static_cast<double>(repeated.count()) * static_cast<double>(depth);
  }

 private:
  ConvKernel(const Node& node, const ops::FusedConv& op, std::vector<KernelInput>& inputs, Lowering& with)
      : window_(node, op.window, with.sizes),
        groups_(op.groups),
        transposed_(op.transposed),
        has_constants_(node.as<ops::FusedConv>() != nullptr) {
    if (!has_constants_) {
      inputs.push_back({node.inputs[1], Layout::Dense});
      return;
    }
    const Tensor& weights = *node.inputs[1]->constant();
    // A depthwise convolution is all memory traffic, so it gains most by doing its epilogue itself.
    uses_library_ = !transposed_ && op.window.size.size() <= 2 && weights.count() > 0 &&
                    (groups_ == 1 || weights.shape()[1] > 1);
    // cuDNN takes input channels last. Our own kernel's threads run along the outputs.
    std::vector<int> order(weights.rank());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + (uses_library_ ? 1 : 0), order.begin() + 2, order.end());
    if (!uses_library_ && !transposed_) std::swap(order.back(), order[order.size() - 2]);
    epilogue_ = {op.epilogue, pack_filter(node, order, with), node.inputs, inputs};
    weights_ = epilogue_.constants().weights.transposed(ops::inverse(order));
    rounding_ = with.rounding;
    if (uses_library_) zero_ = with.gpu.upload(Tensor::zeros(DType::F32, {}));
  }

  Tensor weights_of(const Call& call) const { return has_constants_ ? weights_ : borrow(call.input(1)); }

  void run_directly(const Call& call) const {
    const View& given = call.input(0);
    const View& out = call.output();
    std::optional<Temporary> copy;
    if (!given.is_dense()) stream_of(call).copy(given, copy.emplace(call, given.dtype(), given.shape()));
    const Tensor weights = weights_of(call);
    Convolution a{.x = copy ? copy->data : given.data,
                  .out = out.data,
                  .groups = groups_,
                  .inputs = given.dim(-1) / groups_,
                  .outputs = out.dim(-1) / groups_,
                  .weights = weights.data(),
                  .input_stride = weights.strides()[transposed_ ? 0 : 1],
                  .output_stride = weights.strides()[transposed_ ? 1 : 0],
                  .tap_stride = has_constants_ ? weights.strides().back() : 1,
                  .epilogue = epilogue_.bind(call)};
    a.group_stride = transposed_ ? a.inputs * a.input_stride : a.outputs * a.output_stride;
    window_.bind(call, given, a.axes);
    const ConvolutionForm form = form_for(call, a, weights);
    a.space = {.rank = 5,
               .sizes = {out.dim(-1) / form.pack, ceil_div(a.axes[2].output, form.run), a.axes[1].output,
                         a.axes[0].output, out.dim(0)}};
    a.space.count = count_of(std::span(a.space.sizes).first(a.space.rank));
    complete(a.space);
    launch(call, {"convolution", "convolve", "ConvolutionForm", "Convolution"}, form,
           for_threads(a.space.count), a);
  }

  ConvolutionForm form_for(const Call& call, const Convolution& a, const Tensor& weights) const {
    constexpr int64_t kLarge = 1 << 30;
    constexpr int64_t kWidestRun = 9;
    const View& out = call.output();
    ConvolutionForm form{
        .x = element_of(call.input(0).dtype()),
        .weights = element_of(weights.dtype()),
        .out = element_of(out.dtype()),
        .transposed = transposed_,
        .is_depthwise = a.inputs == 1 && a.outputs == 1,
        .is_large = std::max({call.input(0).count(), out.count(), weights.count()}) > kLarge};
    form.epilogue = epilogue_.form(form.out);
    for (size_t i = 0; i < std::size(a.axes); ++i) {
      const WindowAxis& axis = a.axes[i];
      form.axes[i] = {static_cast<i32>(axis.size), static_cast<i32>(axis.stride),
                      static_cast<i32>(axis.dilation)};
      form.is_large |= static_cast<i32>(
          axis.output * axis.stride + axis.size * axis.dilation + std::abs(axis.before) > kLarge);
    }
    const bool has_adjacent_outputs =
        form.is_depthwise != 0 ? a.group_stride == 1 : a.output_stride == 1 && a.outputs % 4 == 0;
    const int64_t weight_strides =
        a.tap_stride | (form.is_depthwise != 0 ? 0 : a.input_stride | a.group_stride);
    const bool packs = has_constants_ && has_adjacent_outputs && weight_strides % 4 == 0 &&
                       is_aligned(a.x, 0, form.x, 4) && is_aligned(a.out, 0, form.out, 4) &&
                       epilogue_.packs(call, out.dim(-1));
    form.pack = packs ? 4 : 1;
    const WindowAxis& last = a.axes[2];
    form.run = !transposed_ && last.size * last.dilation <= kWidestRun && last.stride <= last.size ? 4 : 1;
    return form;
  }

  bool run_in_library(const Call& call) const {
    const View& x = call.input(0);
    const View& out = call.output();
    const Sliding sliding = sliding_of(window_, call, x);
    Filtering filtering{x.dim(0), x.dim(-1), out.dim(-1), groups_, {sliding.axes[1], sliding.axes[2]},
                        rounding_};
    const auto is_cropped = [](const WindowAxis& axis) { return axis.before < 0 || axis.after < 0; };
    if (x.count() == 0 || std::ranges::any_of(filtering.axes, is_cropped)) return false;
    std::optional<Temporary> copy;
    std::optional<Temporary> own_sums;
    const void* input = prepare(call, filtering, copy);
    const View& sums =
        out.dtype() == weights_.dtype() ? out : own_sums.emplace(call, weights_.dtype(), out.shape());
    if (!convolve(call, filtering, input, weights_.data(), sums.data)) return false;
    epilogue_.finish(call, sums, out);
    return true;
  }

  /// The input as cuDNN needs it: dense, aligned, in the dtype of the weights, and with uneven pads made.
  const void* prepare(const Call& call, Filtering& filtering, std::optional<Temporary>& copy) const {
    const View& x = call.input(0);
    const bool pads = !std::ranges::all_of(filtering.axes, pads_alike);
    if (!pads && x.is_dense() && x.dtype() == weights_.dtype() && address_of(x.data) % 16 == 0) return x.data;
    Strides shape;
    Strides corner{};
    std::ranges::copy(x.shape(), shape.begin());
    for (int axis = 1; pads && axis + 1 < x.rank(); ++axis) {
      WindowAxis& padded = filtering.axes[axis + 3 - x.rank()];
      corner[axis] = std::exchange(padded.before, 0);
      shape[axis] = padded.input += corner[axis] + padded.after;
    }
    copy.emplace(call, weights_.dtype(), Extents(shape).first(x.rank()));
    if (pads) stream_of(call).fill(zero_.data(), *copy);
    LocalView inside(copy->dtype(), x.rank());
    view_box(*copy, corner, x.shape(), inside);
    stream_of(call).convert(x, inside);
    return copy->data;
  }

  LoweredWindow window_;
  int64_t groups_;
  bool transposed_;
  /// If not, the weights are an input of the Call.
  bool has_constants_;
  LoweredEpilogue epilogue_;
  /// The constants' weights, with their axes in ONNX's order.
  Tensor weights_;
  bool uses_library_ = false;
  /// On the device, for pads.
  Tensor zero_;
  Rounding rounding_ = Rounding::None;
};

}  // namespace

Lowered lower_conv(const Node& node, Lowering& with) {
  std::vector<KernelInput> inputs{{node.inputs[0]}};
  auto kernel = std::make_unique<ConvKernel>(node, inputs, with);
  return {.kernel = std::move(kernel),
          .inputs = std::move(inputs),
          .name = fmt::format("conv {}", node.op->attributes())};
}

Lowered lower_pool(const Node& node, Lowering& with) {
  const auto& op = *node.as<ops::Pool>();
  const Pooling::Kind kind = op.kind == ops::PoolKind::Max       ? Pooling::kMax
                             : op.kind == ops::PoolKind::Average ? Pooling::kAverage
                                                                 : Pooling::kAverageWithPads;
  const auto run = [kind, window = LoweredWindow(node, op.window, with.sizes)](Call& call) {
    stream_of(call).launch(Builtin::Pool, for_threads(call.output().count()),
                           Pooling{sliding_of(window, call, call.input(0)), kind});
  };
  return {make_kernel(run), operands_of(node, Layout::Dense)};
}

Lowered lower_resample(const Node& node, Lowering& with) {
  Lowered lowered = lowered_as(node, [axis = node.as<ops::Resample>()->axis, site = with.site](Call& call) {
    const View& x = call.input(0);
    const View& out = call.output();
    const int64_t taps = call.input(1).dim(1);
    Strided operands[] = {strided(x), {call.input(1).data}, {call.input(2).data}};
    operands[0].strides[axis] = 0;
    operands[1].strides[axis] = operands[2].strides[axis] = taps;
    stream_of(call).launch(Builtin::Resample, for_threads(out.count()),
                           Resampling{walk_of(out.shape(), operands), out.as<float>(), taps, x.dim(axis),
                                      x.stride(axis), stream_of(call).fault(), &site});
  });
  lowered.inputs[1].layout = lowered.inputs[2].layout = Layout::Dense;
  return lowered;
}

}  // namespace unbent::cuda
