#include <algorithm>
#include <numeric>

#include "backends/common/window.h"
#include "backends/cuda/dnn.h"
#include "backends/cuda/fused.h"
#include "backends/cuda/movement.h"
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

Tensor scaled(const Tensor& constant, const ops::FusedConv& op, const float* scale) {
  Tensor weights = constant.clone();
  const Shape& shape = weights.shape();
  const int64_t taps = count_of(op.window.size);
  auto* next = weights.data<float>();
  for (int64_t i = 0; i < shape[0]; ++i) {
    for (int64_t j = 0; j < shape[1]; ++j) {
      const float factor = scale[op.transposed ? i / (shape[0] / op.groups) * shape[1] + j : i];
      for (int64_t tap = 0; tap < taps; ++tap) *next++ *= factor;
    }
  }
  return weights;
}

/// Whether cuDNN, which pads both ends alike, gives this many outputs.
bool pads_alike(const WindowAxis& axis) {
  const int64_t room = axis.input + 2 * axis.before - (axis.size - 1) * axis.dilation - 1;
  return room >= 0 && room / axis.stride + 1 == axis.output;
}

class ConvKernel final : public Kernel {
 public:
  ConvKernel(const Node& node, Lowering& with) : ConvKernel(node, as_fused(node), with) {}

  void run(Call& call) const override {
    if (call.output().count() == 0) return;
    if (!uses_library_ || !run_in_library(call)) run_directly(call);
  }

  double flops(Call& call) const override {
    const View& repeated = transposed_ ? call.input(0) : call.output();
    const int64_t depth = weights_of(call).count() / std::max<int64_t>(repeated.dim(-1), 1);
    return 2 * static_cast<double>(repeated.count()) * static_cast<double>(depth);
  }

  std::vector<KernelInput> operands(const Node& node) const {
    std::vector<KernelInput> inputs{{node.inputs[0]}};
    constants_ ? epilogue_.add_operands(node, inputs) : inputs.push_back({node.inputs[1], Layout::Dense});
    return inputs;
  }

 private:
  ConvKernel(const Node& node, const ops::FusedConv& op, Lowering& with)
      : window_(node, op.window, with.sizes),
        groups_(op.groups),
        transposed_(op.transposed),
        epilogue_(op.epilogue) {
    if (node.as<ops::FusedConv>() == nullptr) return;
    const Tensor& weights = *node.inputs[1]->constant();
    // A depthwise convolution is all memory traffic, so it gains most by doing its epilogue itself.
    uses_library_ = !transposed_ && op.window.size.size() <= 2 && weights.count() > 0 &&
                    (groups_ == 1 || weights.shape()[1] > 1);
    // cuDNN takes input channels last. Our own kernel's threads run along the outputs.
    std::vector<int> order(weights.rank());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + (uses_library_ ? 1 : 0), order.begin() + 2, order.end());
    if (!uses_library_ && !transposed_) std::swap(order.back(), order[order.size() - 2]);
    constants_ = upload_weights(node, op.epilogue, with, op.attributes(), [&](const float* scale) {
      return scaled(weights, op, scale).transposed(order);
    });
    weights_ = constants_->weights.transposed(ops::inverse(order));
    rounding_ = with.rounding;
    if (uses_library_) zero_ = with.gpu.upload(Tensor::zeros(DType::F32, {}));
  }

  Tensor weights_of(const Call& call) const { return constants_ ? weights_ : borrow(call.input(1)); }
  Tensor bias() const { return constants_ ? constants_->bias : Tensor(); }

  void run_directly(const Call& call) const {
    const View& given = call.input(0);
    std::optional<Temporary> copy;
    if (!given.is_dense()) stream_of(call).copy(given, copy.emplace(call, given.dtype(), given.shape()));
    const Tensor weights = weights_of(call);
    Convolution a{.sliding = sliding_of(window_, call, copy ? *copy : given),
                  .groups = groups_,
                  .inputs = given.dim(-1) / groups_,
                  .outputs = call.output().dim(-1) / groups_,
                  .transposed = transposed_,
                  .weights = {weights.data(), weights.dtype() == DType::F16},
                  .input_stride = weights.strides()[transposed_ ? 0 : 1],
                  .output_stride = weights.strides()[transposed_ ? 1 : 0],
                  .tap_stride = constants_ ? weights.strides().back() : 1,
                  .epilogue = epilogue_.bind(call, bias())};
    a.group_stride = transposed_ ? a.inputs * a.input_stride : a.outputs * a.output_stride;
    stream_of(call).launch(Builtin::Convolve, for_threads(a.sliding.count), a);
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
    epilogue_.finish(call, sums, constants_->bias);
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
  LoweredEpilogue epilogue_;
  /// Null if the weights are an input of the Call.
  std::shared_ptr<const FusedWeights> constants_;
  /// The constants' weights, with their axes in ONNX's order.
  Tensor weights_;
  bool uses_library_ = false;
  /// On the device, for pads.
  Tensor zero_;
  Rounding rounding_ = Rounding::None;
};

}  // namespace

Lowered lower_conv(const Node& node, Lowering& with) {
  auto kernel = std::make_unique<ConvKernel>(node, with);
  std::vector<KernelInput> inputs = kernel->operands(node);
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
