#include <algorithm>

#include "backends/cpu/epilogue.h"
#include "backends/cpu/lowering.h"
#include "backends/cpu/tuner.h"
#include "backends/cpu/window.h"
#include "kernels/cpu/conv/convolution.h"
#include "kernels/cpu/conv/pooling.h"
#include "kernels/cpu/conv/transposed.h"
#include "passes/shortcuts.h"

namespace unbent::cpu {
namespace {

using kernels::ConvMethod;
using kernels::Convolution;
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

constexpr size_t kMostAxes = 3;

bool has_kernel(const Node& node, const ops::Window& window) {
  return node.inputs[0]->dtype() == DType::F32 && window.size.size() <= kMostAxes;
}

bool slides_by_three(const ops::Window& window, size_t axis) {
  return window.size[axis] == 3 && window.strides[axis] == 1 && window.dilations[axis] == 1;
}

/// `Packed` is Convolution or TransposedConvolution. Weights that are not constant are packed at each call.
template <class Packed>
class ConvKernel final : public Kernel {
 public:
  ConvKernel(const Node& node, const ops::FusedConv& op, Lowering& with, std::vector<KernelInput>& inputs)
      : window_(node, op.window, with.sizes),
        groups_(op.groups),
        taps_(count_of(op.window.size)),
        half_(with.options.precision == Precision::Fp16),
        is_3x3_(op.window.size.size() == 2 && slides_by_three(op.window, 0) && slides_by_three(op.window, 1)),
        tuner_(with.tuner) {
    inputs = {{node.inputs[0], Layout::Dense}};
    const Tensor* weights = node.inputs[1]->constant();
    if (weights == nullptr) inputs.push_back({node.inputs[1], Layout::Dense});
    if (node.as<ops::FusedConv>() != nullptr) epilogue_ = LoweredEpilogue(op.epilogue, node, inputs);
    if (weights == nullptr) return;
    const std::string recipe =
        fmt::format("convolution {} {} {} {}", kTransposed, groups_, op.reaches_jump, epilogue_.recipe());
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
    const View& positions = kTransposed ? call.input(0) : call.output();
    const int64_t per_element = (kTransposed ? call.output() : call.input(0)).dim(-1) / groups_ * taps_;
    return 2 * static_cast<double>(positions.count()) * static_cast<double>(per_element);
  }

  std::string_view format() const { return packed_ ? packed_->format() : "float32"; }

 private:
  static constexpr bool kTransposed = std::is_same_v<Packed, TransposedConvolution>;

  Packed pack(const View& weights, ThreadPool& pool,
              FunctionRef<kernels::PlainColumns()> plain_columns) const {
    kernels::Filter filter{weights.as<float>(),      groups_, weights.dim(1),
                           weights.dim(0) / groups_, taps_,   is_3x3_};
    if (kTransposed) std::swap(filter.inputs, filter.outputs);
    return {filter, epilogue_.scales(), {half_, plain_columns}, pool};
  }

  void convolve(const Packed& packed, Call& call) const {
    const kernels::Geometry geometry = geometry_of(window_, call);
    const auto* images = call.input(0).as<const float>();
    if constexpr (kTransposed) {
      packed.run(images, geometry, epilogue_.bind(call), call.pool());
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
  bool half_;
  bool is_3x3_;
  std::shared_ptr<Tuner> tuner_;
  LoweredEpilogue epilogue_;
  std::shared_ptr<const Packed> packed_;
};

/// Whether its kernel can compute any range of output pixels, as fast as it does all.
bool takes_parts(const Node& node) {
  const auto* conv = node.as<ops::FusedConv>();
  if (conv == nullptr || !has_kernel(node, conv->window) || conv->transposed ||
      node.inputs[1]->constant() == nullptr)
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
  if (op.transposed) {
    take(std::make_unique<ConvKernel<TransposedConvolution>>(node, op, with, lowered.inputs),
         "transposed_conv");
  } else {
    take(std::make_unique<ConvKernel<Convolution>>(node, op, with, lowered.inputs),
         depthwise ? "depthwise" : "conv");
  }
  return lowered;
}

std::optional<Lowered> lower_pool(const Node& node, Lowering& with) {
  const auto& op = *node.as<ops::Pool>();
  const DType dtype = node.inputs[0]->dtype();
  if ((dtype == DType::U8 || dtype == DType::I8) && op.kind == ops::PoolKind::Max &&
      op.window.size.size() <= kMostAxes) {
    const auto run = [window = LoweredWindow(node, op.window, with.sizes)](Call& call) {
      const View& x = call.input(0);
      pool_largest_bytes(x.as<uint8_t>(), x.dtype() == DType::I8, x.dim(-1), geometry_of(window, call),
                         call.output().as<uint8_t>(), call.pool());
    };
    return Lowered{.kernel = make_kernel(run),
                   .inputs = operands_of(node, Layout::Dense),
                   .name = "pool_int8 " + to_string(op.window.size)};
  }
  if (!has_kernel(node, op.window) || op.kind == ops::PoolKind::MaxWithIndex) return std::nullopt;
  kernels::Pooling kind = kernels::Pooling::Max;
  if (op.kind == ops::PoolKind::Average) kind = kernels::Pooling::Average;
  if (op.kind == ops::PoolKind::AverageWithPads) kind = kernels::Pooling::AverageWithPads;
  const auto run = [kind, window = LoweredWindow(node, op.window, with.sizes)](Call& call) {
    const View& x = call.input(0);
    pool_windows(kind, x.as<float>(), x.dim(-1), geometry_of(window, call), call.output().as<float>(),
                 call.pool());
  };
  return Lowered{.kernel = make_kernel(run),
                 .inputs = operands_of(node, Layout::Dense),
                 .name = "pool " + to_string(op.window.size)};
}

const Lowers<ops::Conv, ops::ConvTranspose, ops::FusedConv> kConvLowering(lower_conv, takes_parts);
const Lowers<ops::Pool> kPoolLowering(lower_pool);

}  // namespace
}  // namespace unbent::cpu
