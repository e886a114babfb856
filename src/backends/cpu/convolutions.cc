#include <algorithm>

#include "backends/cpu/arrays.h"
#include "backends/cpu/epilogue.h"
#include "backends/cpu/planes.h"
#include "backends/cpu/tuner.h"
#include "backends/cpu/window.h"
#include "kernels/cpu/conv/convolution.h"
#include "kernels/cpu/conv/lines.h"
#include "kernels/cpu/conv/transposed.h"
#include "ops/sliding.h"
#include "passes/shortcuts.h"

namespace unbent::cpu {
namespace {

using kernels::ConvMethod;
using kernels::Convolution;
using kernels::LineConvolution;
using kernels::TransposedConvolution;

std::string_view name_of(ConvMethod method) {
  switch (method) {
    case ConvMethod::Winograd2:
      return "winograd2";
    case ConvMethod::Winograd4:
      return "winograd4";
    case ConvMethod::FreshWinograd4:
      return "fresh-winograd4";
    case ConvMethod::Direct:
      break;
  }
  return "direct";
}

bool has_kernel(const Node& node, const ops::Window& window) {
  return node.inputs[0]->dtype() == DType::F32 && window.size.size() <= kMostAxes;
}

bool slides_by_three(const ops::Window& window, size_t axis) {
  return window.size[axis] == 3 && window.strides[axis] == 1 && window.dilations[axis] == 1;
}

/// For weights whose first two sizes are these.
kernels::Filter filter_of(int64_t first, int64_t second, int64_t groups, int64_t taps, bool transposed) {
  kernels::Filter filter{nullptr, groups, second, first / groups, taps};
  if (transposed) std::swap(filter.inputs, filter.outputs);
  return filter;
}

bool can_keep_planes(const Node& node, const ops::FusedConv& op) {
  return !op.epilogue.has_gate && !op.epilogue.has_residual && stands_between_transposes(node);
}

/// Whether lines suit it at this width of its output.
bool suits_lines(const Node& node, const ops::FusedConv& op, int axis, int64_t width) {
  const ops::Window& window = op.window;
  const std::optional<Shape> weights = constants_of(node.inputs[1]->shape());
  kernels::Geometry windows;
  for (kernels::WindowAxis* each : {&windows.x, &windows.y, &windows.z}) {
    if (axis < 0) break;
    *each = {.size = window.size[axis], .stride = window.strides[axis], .dilation = window.dilations[axis]};
    each->output = node.output()->dim(1 + axis--).bounds().high;
  }
  windows.x.output = width;
  // Several slices, or padding in their place, are no flat image.
  if (window.size.size() > 2) windows.z.input = 2;
  return weights && LineConvolution::suits(filter_of((*weights)[0], (*weights)[1], op.groups,
                                                     count_of(window.size), op.transposed),
                                           op.transposed, windows, can_keep_planes(node, op));
}

/// The last axis of the window that may have over one pixel.
int line_axis(const Node& node, const ops::Window& window) {
  auto axis = static_cast<int>(window.size.size()) - 1;
  while (axis > 0 && window.size[axis] == 1 && window.strides[axis] == 1 && node.output()->dim(axis + 1) == 1)
    --axis;
  return axis;
}

/// If the width is open: for wide images.
bool goes_along_lines(const Node& node, const ops::FusedConv& op) {
  constexpr int64_t kWide = 1024;
  if (op.window.size.empty()) return false;
  const int axis = line_axis(node, op.window);
  const Dim& width = node.output()->dim(axis + 1);
  return suits_lines(node, op, axis, width.is_constant() ? width.value() : kWide);
}

/// With so little work for each element, it is the transposes that count.
bool goes_in_bands(const Node& node, const ops::FusedConv& op) {
  return !op.transposed && op.groups > 1 && node.inputs[1]->dim(1) == 1 && can_keep_planes(node, op);
}

/// Whether a transposed convolution is an ordinary one with its taps reversed, which needs no tensor of
/// products.
bool is_reversed_conv(const ops::FusedConv& op) {
  const ops::Window& window = op.window;
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    const auto is_within_reach = [&](const Dim& pad) {
      return pad.is_constant() && pad.value() >= 0 && pad.value() < ops::span_of(window, axis);
    };
    if (window.strides[axis] != 1 || !is_within_reach(window.pad_before[axis]) ||
        !is_within_reach(window.pad_after[axis]))
      return false;
  }
  return true;
}

/// The weights of that ordinary convolution.
void reverse_weights(const kernels::Filter& filter, float* to) {
  const int64_t taps = filter.taps;
  for (int64_t output = 0; output < filter.groups * filter.outputs; ++output) {
    for (int64_t i = 0; i < filter.inputs; ++i, to += taps) {
      const int64_t input = output / filter.outputs * filter.inputs + i;
      const float* from = filter.weights + (input * filter.outputs + output % filter.outputs) * taps;
      std::reverse_copy(from, from + taps, to);
    }
  }
}

/// And its geometry.
kernels::Geometry reversed(kernels::Geometry geometry) {
  for (kernels::WindowAxis* axis : {&geometry.z, &geometry.y, &geometry.x}) {
    const int64_t reach = (axis->size - 1) * axis->dilation;
    axis->pad_before = reach - axis->pad_before;
    axis->pad_after = reach - axis->pad_after;
  }
  return geometry;
}

/// `Packed` is Convolution, TransposedConvolution or LineConvolution; the second cannot work `in_planes`.
/// Weights that are not constant are packed at each call.
template <class Packed>
class ConvKernel final : public Kernel {
 public:
  ConvKernel(const Node& node, const ops::FusedConv& op, Lowering& with, std::vector<KernelInput>& inputs,
             bool in_planes = false)
      : window_(node, op.window, with.sizes),
        groups_(op.groups),
        taps_(count_of(op.window.size)),
        transposed_(op.transposed),
        in_planes_(in_planes),
        has_constant_weights_(node.inputs[1]->constant() != nullptr),
        half_(with.options.precision == Precision::Fp16),
        is_3x3_(op.window.size.size() == 2 && slides_by_three(op.window, 0) && slides_by_three(op.window, 1)),
        tuner_(with.tuner) {
    inputs = {{node.inputs[0], Layout::Dense}};
    const Tensor* weights = node.inputs[1]->constant();
    if (weights == nullptr) inputs.push_back({node.inputs[1], Layout::Dense});
    if (node.as<ops::FusedConv>() != nullptr) epilogue_ = LoweredEpilogue(op.epilogue, node, inputs);
    if (weights == nullptr) return;
    const std::string recipe = fmt::format("convolution {} {} {} {} {}", typeid(Packed).name(), transposed_,
                                           groups_, op.reaches_jump, epilogue_.recipe());
    packed_ = with.weights.get(*weights, recipe, [&](const Tensor& aligned) {
      const Tensor dense = aligned.dense();
      return pack(LocalView(dense), with.pool, [&] { return passes::columns_as_written(node); });
    });
  }

  void run(Call& call) const override {
    if (call.output().count() == 0) return;
    packed_ ? convolve(*packed_, call)
            : convolve(pack(call.input(1), call.pool(), [] { return kernels::PlainColumns(); }), call);
  }

  double flops(Call& call) const override {
    const View& positions = transposed_ ? call.input(0) : call.output();
    const int64_t per_element = (transposed_ ? call.output() : call.input(0)).dim(-1) / groups_ * taps_;
    return 2 * static_cast<double>(positions.count()) * static_cast<double>(per_element);
  }

  std::string_view format() const { return packed_ ? packed_->format() : "float32"; }

 private:
  static constexpr bool kAlongLines = std::is_same_v<Packed, LineConvolution>;

  bool is_reversed() const { return std::is_same_v<Packed, Convolution> && transposed_; }

  Packed pack(const View& weights, ThreadPool& pool,
              FunctionRef<kernels::PlainColumns()> plain_columns) const {
    kernels::Filter filter = filter_of(weights.dim(0), weights.dim(1), groups_, taps_, transposed_);
    filter.weights = weights.as<float>();
    filter.is_3x3 = is_3x3_;
    filter.is_used_once = !has_constant_weights_;
    if constexpr (kAlongLines) {
      return {filter, epilogue_.scales(), transposed_};
    } else {
      std::optional<Scratch> turned;
      if (is_reversed()) {
        reverse_weights(filter, turned.emplace(weights.count() * sizeof(float)).as<float>());
        filter.weights = turned->as<float>();
      }
      return {filter, epilogue_.scales(), {half_, plain_columns}, pool};
    }
  }

  void convolve(const Packed& packed, Call& call) const {
    const kernels::Geometry geometry =
        is_reversed() ? reversed(geometry_of(window_, call)) : geometry_of(window_, call);
    const auto* images = call.input(0).as<const float>();
    if constexpr (kAlongLines) {
      in_planes_
          ? packed.run_on_planes(planes_of(call).as<float>(), geometry, epilogue_.bind(call), call.pool())
          : packed.run(images, geometry, epilogue_.bind(call), call.pool());
    } else if constexpr (std::is_same_v<Packed, TransposedConvolution>) {
      packed.run(images, geometry, epilogue_.bind(call), call.pool());
    } else if (in_planes_) {
      const kernels::Densified planes = planes_of(call);
      slide_in_bands(image_planes(call.input(0), planes.as()), geometry,
                     image_planes(call.output(), call.output().data), call.pool(),
                     [&](const void* image, const kernels::Geometry& band, void* out) {
                       kernels::Epilogue epilogue = epilogue_.bind(call);
                       epilogue.out.bytes = {static_cast<std::byte*>(out),
                                             call.output().dim(-1) * epilogue.out.element_size};
                       packed.run(ConvMethod::Direct, static_cast<const float*>(image), band, epilogue,
                                  ThreadPool::serial());
                     });
    } else if (const int64_t rows = call.output().row_count(); rows != geometry.pixels()) {
      packed.run_part(images, geometry, {call.first_row(), call.first_row() + rows}, epilogue_.bind(call),
                      call.pool());
    } else {
      const auto by = [&](ConvMethod method) {
        packed.run(method, images, geometry, epilogue_.bind(call), call.pool());
      };
      by(tuner_ && packed_ ? tuned_method(packed.methods(geometry), call, by) : packed.best_method(geometry));
    }
  }

  ConvMethod tuned_method(const std::vector<ConvMethod>& methods, Call& call,
                          FunctionRef<void(ConvMethod)> run) const {
    if (methods.size() == 1) return methods[0];
    std::string key =
        fmt::format("conv {} to {}", to_string(call.input(0).shape()), to_string(call.output().shape()));
    if (taps_ != 9) key += fmt::format(" by {} taps", taps_);
    if (half_) key += " fp16";
    const int64_t bytes = call.input(0).dim(-1) * call.output().dim(-1) * taps_ * int64_t{sizeof(float)};
    return tuner_->choose({key, bytes, call.pool()}, methods, name_of, run);
  }

  LoweredWindow window_;
  int64_t groups_;
  int64_t taps_;
  bool transposed_;
  bool in_planes_;
  bool has_constant_weights_;
  bool half_;
  bool is_3x3_;
  std::shared_ptr<Tuner> tuner_;
  LoweredEpilogue epilogue_;
  std::shared_ptr<const Packed> packed_;
};

/// For an open width, which may turn out to be too little for lines.
class ByWidthKernel final : public Kernel {
 public:
  ByWidthKernel(std::unique_ptr<const Kernel> narrow, std::unique_ptr<const Kernel> wide, int64_t least_wide)
      : narrow_(std::move(narrow)), wide_(std::move(wide)), least_wide_(least_wide) {}

  void run(Call& call) const override {
    int axis = call.output().rank() - 2;
    while (axis > 1 && call.output().dim(axis) == 1) --axis;
    (call.output().dim(axis) < least_wide_ ? narrow_ : wide_)->run(call);
  }

  double flops(Call& call) const override { return wide_->flops(call); }

 private:
  std::unique_ptr<const Kernel> narrow_;
  std::unique_ptr<const Kernel> wide_;
  int64_t least_wide_;
};

/// Whether its kernel can compute any range of output pixels, as fast as it does all.
bool takes_parts(const Node& node) {
  const auto* conv = node.as<ops::FusedConv>();
  if (conv == nullptr || !has_kernel(node, conv->window) || conv->transposed ||
      node.inputs[1]->constant() == nullptr || goes_along_lines(node, *conv) || goes_in_bands(node, *conv))
    return false;
  if (conv->groups > 1)
    return node.inputs[0]->dim(-1) == conv->groups && node.output()->dim(-1) == conv->groups;
  // Winograd's method takes whole images.
  for (size_t axis = 0; axis < conv->window.size.size(); ++axis) {
    if (slides_by_three(conv->window, axis)) return false;
  }
  return true;
}

std::optional<Lowered> lower_conv(const Node& node, Lowering& with) {
  const ops::FusedConv op = as_fused(node);
  if (!has_kernel(node, op.window)) return std::nullopt;
  const bool depthwise = op.groups > 1 && node.inputs[0]->dim(-1) == op.groups;
  Lowered lowered;
  const auto take = [&](auto kernel, std::string_view kind) {
    lowered.name = fmt::format("{}_{} {} by {}", kind, kernel->format(), to_string(node.inputs[1]->shape()),
                               to_string(op.window.strides));
    lowered.kernel = std::move(kernel);
  };
  if (goes_along_lines(node, op)) {
    const bool in_planes = can_keep_planes(node, op);
    take(std::make_unique<ConvKernel<LineConvolution>>(node, op, with, lowered.inputs, in_planes),
         "line_conv");
    if (const int axis = line_axis(node, op.window);
        !op.transposed && !node.output()->dim(axis + 1).is_constant()) {
      int64_t least = 1;
      while (!suits_lines(node, op, axis, least)) least *= 2;
      lowered.kernel = std::make_unique<ByWidthKernel>(
          std::make_unique<ConvKernel<Convolution>>(node, op, with, lowered.inputs, in_planes),
          std::move(lowered.kernel), least);
    }
    if (in_planes) keep_in_planes(node, lowered);
  } else if (op.transposed && !is_reversed_conv(op)) {
    take(std::make_unique<ConvKernel<TransposedConvolution>>(node, op, with, lowered.inputs),
         "transposed_conv");
  } else {
    take(std::make_unique<ConvKernel<Convolution>>(node, op, with, lowered.inputs, goes_in_bands(node, op)),
         depthwise ? "depthwise" : "conv");
    if (goes_in_bands(node, op)) keep_in_planes(node, lowered);
  }
  return lowered;
}

const Lowers<ops::Conv, ops::ConvTranspose, ops::FusedConv> kConvLowering(lower_conv, takes_parts);

}  // namespace
}  // namespace unbent::cpu
