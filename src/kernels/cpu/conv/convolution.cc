#include "kernels/cpu/conv/convolution.h"

#include <mutex>

#include "base/memory.h"
#include "base/platform/fork.h"
#include "kernels/cpu/conv/depthwise.h"
#include "kernels/cpu/conv/winograd.h"
#include "kernels/cpu/product/product.h"
#include "kernels/cpu/product/resolution.h"

namespace unbent::kernels {
namespace {

/// Packs `groups` matrices of `columns` columns, each from a new panel on.
Float32Weights pack_filter(const Filter& filter, int64_t groups, int64_t columns, const float* scales,
                           ThreadPool& pool) {
  const int64_t width = Float32Weights::panel_width();
  const int64_t depth = filter.inputs * filter.taps;
  const int64_t padded = round_up(columns, width);
  const auto write = [&](int64_t first, int64_t /*count*/, OutputRows panel) {
    const int64_t channel = first / padded * columns + first % padded;
    const int64_t count = std::min(width, columns - first % padded);
    const Scratch by_input(depth * width * sizeof(float));
    const OutputRows rows{by_input.as<float>(), width};
    pack_panel({filter.weights + channel * depth, 1, depth}, depth, count, rows);
    if (scales != nullptr) scale_panel(scales + channel, depth, count, rows);
    for (int64_t tap = 0; tap < filter.taps; ++tap) {
      copy_matrix({rows.row(tap), filter.taps * width}, filter.inputs, width,
                  panel.from(tap * filter.inputs, 0));
    }
  };
  return {write, depth, (groups - 1) * padded + columns, pool};
}

/// `epilogue` starts at pixel 0.
void multiply_patches(Rows images, const Geometry& geometry, Interval pixels, const Float32Weights& weights,
                      const Epilogue& epilogue, ThreadPool& pool) {
  multiply(LeftOperand::of(images, pixels.size()).patches(geometry, pixels.begin), weights,
           epilogue.from(pixels.begin, 0), pool);
}

int side_of(ConvMethod method) { return method == ConvMethod::Winograd2 ? 2 : 4; }

}  // namespace

struct Convolution::Transformed {
  WorkMutex making;
  Float32Weights weights[2];
};

Convolution::Convolution(const Filter& filter, const float* scales, ThreadPool& pool,
                         FunctionRef<bool()> may_take_shortcuts)
    : filter_(filter), transformed_(std::make_shared<Transformed>()) {
  weights_ = is_depthwise() ? pack_filter(filter, 1, filter.groups * filter.outputs, scales, pool)
                            : pack_filter(filter, filter.groups, filter.outputs, scales, pool);
  filter_.weights = nullptr;
  const bool fits = filter.groups == 1 && filter.taps == 9 && filter.inputs <= kDeepestSum &&
                    filter.inputs % (Float32Weights::panel_width() / 2) == 0;
  if (!fits || !may_take_shortcuts()) return;
  const std::vector<float> by_tap = input_gains(weights_, pool);
  gains_.resize(filter.inputs);
  for (size_t k = 0; k < by_tap.size(); ++k) gains_[k % gains_.size()] += by_tap[k];
}

bool Convolution::is_depthwise() const {
  return filter_.inputs > 1 ? is_small_group(filter_.groups, filter_.inputs, filter_.outputs)
                            : filter_.inputs == 1 && filter_.groups > 1;
}

bool Convolution::suits_winograd(const Geometry& geometry) const {
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  return !gains_.empty() && geometry.z.is_pointwise() && geometry.z.input == 1 && is_plain(geometry.y) &&
         is_plain(geometry.x);
}

ConvMethod Convolution::best_method(const Geometry& geometry) const {
  if (!suits_winograd(geometry)) return ConvMethod::Direct;
  if (favours_fresh_weights(geometry, filter_.inputs, filter_.outputs)) return ConvMethod::FreshWinograd4;
  // The direct method is more exact and needs no more weights, so it wins a close contest.
  constexpr double kMargin = 0.8;
  ConvMethod best = ConvMethod::Direct;
  double lowest = kMargin * static_cast<double>(geometry.pixels() * geometry.taps());
  for (const ConvMethod method : {ConvMethod::Winograd2, ConvMethod::Winograd4}) {
    const double cost = winograd_cost(side_of(method), geometry, filter_.inputs, filter_.outputs);
    if (cost < lowest) best = method;
    lowest = std::min(lowest, cost);
  }
  return best;
}

std::vector<ConvMethod> Convolution::methods(const Geometry& geometry) const {
  if (!suits_winograd(geometry)) return {ConvMethod::Direct};
  std::vector<ConvMethod> all{ConvMethod::Direct, ConvMethod::Winograd2, ConvMethod::Winograd4,
                              ConvMethod::FreshWinograd4};
  std::swap(all[0], *std::ranges::find(all, best_method(geometry)));
  return all;
}

void Convolution::run(ConvMethod method, const float* images, const Geometry& geometry,
                      const Epilogue& epilogue, ThreadPool& pool) const {
  if (geometry.pixels() == 0 || filter_.outputs == 0) return;
  if (is_depthwise()) return run_depthwise(images, geometry, epilogue.simplified(), pool);
  if (method == ConvMethod::Direct) return run_direct(images, geometry, epilogue, pool);
  run_winograd(method, images, geometry, epilogue.simplified(), pool);
}

void Convolution::run_part(const float* images, const Geometry& geometry, Interval pixels,
                           const Epilogue& epilogue, ThreadPool& pool) const {
  depthwise({images, geometry, weights_, 1, 1, pixels, epilogue.simplified()}, pool);
}

void Convolution::run_direct(const float* images, const Geometry& geometry, const Epilogue& epilogue,
                             ThreadPool& pool) const {
  const Rows pixels{images, filter_.groups * filter_.inputs};
  const int64_t count = geometry.pixels();
  if (filter_.groups == 1) return multiply_patches(pixels, geometry, {0, count}, weights_, epilogue, pool);
  constexpr int64_t kMostPixels = 192;
  constexpr int64_t kFewestPixels = 24;
  const int64_t padded = round_up(filter_.outputs, Float32Weights::panel_width());
  // Even parts, so that none has so few rows that it sums in another order.
  const int64_t parts = std::max(ceil_div(count, kMostPixels),
                                 std::min(ceil_div(pool.size(), filter_.groups), count / kFewestPixels));
  pool.for_each(parts * filter_.groups, [&](int64_t task) {
    const int64_t group = task % filter_.groups;
    const int64_t part = task / filter_.groups;
    multiply_patches(pixels.from(0, group * filter_.inputs), geometry,
                     {count * part / parts, count * (part + 1) / parts},
                     weights_.slice(group * padded, filter_.outputs),
                     epilogue.from(0, group * filter_.outputs), ThreadPool::serial());
  });
}

void Convolution::run_depthwise(const float* images, const Geometry& geometry, const Epilogue& epilogue,
                                ThreadPool& pool) const {
  const int64_t copies = filter_.outputs;
  if (copies == 1 || filter_.inputs > 1) {
    return depthwise(
        {images, geometry, weights_, filter_.inputs, filter_.outputs, {0, geometry.pixels()}, epilogue},
        pool);
  }
  const int64_t count =
      geometry.batch * geometry.z.input * geometry.y.input * geometry.x.input * filter_.groups;
  const Scratch repeated(count * copies * sizeof(float));
  pool.for_ranges(count, 8192, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) std::fill_n(repeated.as<float>() + i * copies, copies, images[i]);
  });
  depthwise({repeated.as<float>(), geometry, weights_, 1, 1, {0, geometry.pixels()}, epilogue}, pool);
}

void Convolution::run_winograd(ConvMethod method, const float* images, const Geometry& geometry,
                               const Epilogue& epilogue, ThreadPool& pool) const {
  const int side = side_of(method);
  const bool fresh = method == ConvMethod::FreshWinograd4;
  Float32Weights& transformed = transformed_->weights[side / 4];
  if (!fresh) {
    const std::scoped_lock making(transformed_->making);
    if (transformed.columns() == 0) {
      Float32Weights made = winograd_weights(side, weights_, pool);
      const BriefLock lock;
      transformed = std::move(made);
    }
  }
  const auto directly = [&](Interval pixels, Interval columns) {
    multiply_patches({images, filter_.inputs}, geometry, pixels,
                     weights_.slice(columns.begin, columns.size()), epilogue.from(0, columns.begin),
                     ThreadPool::serial());
  };
  winograd({side, fresh, images, filter_.inputs, geometry, fresh ? weights_ : transformed, epilogue,
            gains_.data(), directly},
           pool);
}

}  // namespace unbent::kernels
