#include "kernels/cpu/conv/convolution.h"

#include <list>
#include <mutex>
#include <optional>

#include "base/memory.h"
#include "base/platform/fork.h"
#include "kernels/cpu/conv/depthwise.h"
#include "kernels/cpu/conv/winograd.h"
#include "kernels/cpu/product/product.h"

namespace unbent::kernels {
namespace {

/// Writes the output channels from `channel` on as a FloatSource, with rows of [taps, inputs].
auto filter_writer(const Filter& filter, const float* scales, int64_t channel) {
  return [=, &filter](int64_t first, int64_t count, OutputRows panel) {
    const int64_t depth = filter.inputs * filter.taps;
    const Scratch by_input(depth * panel.stride * sizeof(float));
    const OutputRows rows{by_input.as<float>(), panel.stride};
    pack_panel({filter.weights + (channel + first) * depth, 1, depth}, depth, count, rows);
    if (scales != nullptr) scale_panel(scales + channel + first, depth, count, rows);
    for (int64_t tap = 0; tap < filter.taps; ++tap) {
      copy_matrix({rows.row(tap), filter.taps * rows.stride}, filter.inputs, rows.stride,
                  panel.from(tap * filter.inputs, 0));
    }
  };
}

LeftOperand pixels_of(const float* images, int64_t channels) {
  return LeftOperand::of(Rows{images, channels}, 0);
}

LeftOperand patches_of(Rows images, const Geometry& geometry, Interval pixels) {
  return LeftOperand::of(images, pixels.size()).patches(geometry, pixels.begin);
}

/// The same windows, with those that extend only along z turned to lie along y.
Geometry flattened(const Geometry& geometry) {
  if (!geometry.y.is_pointwise() || !geometry.x.is_pointwise()) return geometry;
  const int64_t pixels = geometry.y.input * geometry.x.input;
  return {geometry.batch, {}, geometry.z, {pixels, pixels}};
}

Sides sides_for(ConvMethod method, const Geometry& geometry) {
  return Sides::along(geometry, method == ConvMethod::Winograd2 ? 2 : 4);
}

}  // namespace

struct Convolution::Transformed {
  WorkMutex making;
  std::list<WinogradWeights> weights;
};

Convolution::Convolution(const Filter& filter, const float* scales, const Shortcuts& shortcuts,
                         ThreadPool& pool)
    : filter_(filter), half_(shortcuts.half), transformed_(std::make_shared<Transformed>()) {
  filter_.weights = nullptr;
  const int64_t depth = filter.inputs * filter.taps;
  if (is_depthwise()) {
    depthwise_ =
        Float32Weights({filter_writer(filter, scales, 0), depth, filter.groups * filter.outputs}, pool);
    return;
  }
  if (filter.is_used_once && depth > 0) {
    pack_for_one_run(filter, scales, pool);
    return;
  }
  std::optional<PlainColumns> asked;
  const auto ask = [&]() -> const PlainColumns& {
    return asked ? *asked : asked.emplace(shortcuts.plain_columns());
  };
  const auto allows_all = [&] { return ask() && ask()->empty(); };
  allows_winograd_ = filter.groups == 1 && filter.taps % 3 == 0 && filter.outputs > 0 &&
                     filter.inputs >= Float32Weights::panel_width() / 2 && allows_all();
  const auto plain_columns = [&] {
    // Winograd's method then does most of the work, and makes fresh weights only from plain ones.
    const bool stays_plain = !half_ && allows_winograd_ && filter.is_3x3;
    return stays_plain || (filter.groups > 1 && !allows_all()) ? std::nullopt : ask();
  };
  for (int64_t group = 0; group < filter.groups; ++group) {
    groups_.push_back(
        pack_floats({filter_writer(filter, scales, group * filter.outputs), depth, filter.outputs},
                    {half_, plain_columns}, pool, filter.taps > 1 ? RowKind::Patches : RowKind::Many));
  }
}

void Convolution::pack_for_one_run(const Filter& filter, const float* scales, ThreadPool& pool) {
  const int64_t depth = filter.inputs * filter.taps;
  const int64_t width = Float32Weights::panel_width();
  const int64_t padded = round_up(filter.outputs, width);
  panels_ = allocate(checked_count(std::array{filter.groups, padded, depth}) * sizeof(float));
  for (int64_t group = 0; group < filter.groups; ++group) {
    float* panels = reinterpret_cast<float*>(panels_.get()) + group * padded * depth;
    const auto write = filter_writer(filter, scales, group * filter.outputs);
    groups_.push_back(std::make_unique<Float32Weights>(panels, depth, filter.outputs));
    for_each_panel(*groups_.back(), width, pool, [&](int64_t first, int64_t count) {
      write(first, count, {panels + first * depth, width});
    });
  }
}

bool Convolution::is_depthwise() const {
  return filter_.inputs > 1 ? is_small_group(filter_.groups, filter_.inputs, filter_.outputs)
                            : filter_.inputs == 1 && filter_.groups > 1;
}

bool Convolution::offers(ConvMethod method, const Geometry& geometry) const {
  if (method == ConvMethod::Direct) return true;
  const Sides sides = sides_for(method, flattened(geometry));
  if (!allows_winograd_ || sides.cells() == 1 || sides.layers(geometry) * filter_.inputs > kDeepestSum)
    return false;
  if (method == ConvMethod::Winograd2) return sides.down == sides.across;
  return method == ConvMethod::Winograd4 ||
         (sides.down == sides.across && geometry.taps() == 9 &&
          dynamic_cast<const Float32Weights*>(groups_[0].get()) != nullptr);
}

ConvMethod Convolution::best_method(const Geometry& geometry) const {
  if (!offers(ConvMethod::Winograd4, geometry)) return ConvMethod::Direct;
  if (offers(ConvMethod::FreshWinograd4, geometry) &&
      favours_fresh_weights(geometry, filter_.inputs, filter_.outputs))
    return ConvMethod::FreshWinograd4;
  // The direct method is more exact and needs no more weights, so it wins a close contest.
  constexpr double kMargin = 0.85;
  ConvMethod best = ConvMethod::Direct;
  const Tile& tile = *groups_[0]->method({}, TileForm::kMostRows).tile;
  double lowest = kMargin * product_time(tile, {groups_[0]->depth(), filter_.outputs, RowKind::Patches},
                                         geometry.pixels());
  const Geometry flat = flattened(geometry);
  for (const ConvMethod method : {ConvMethod::Winograd2, ConvMethod::Winograd4}) {
    if (!offers(method, geometry)) continue;
    const double time = winograd_time(sides_for(method, flat), flat, filter_.inputs, filter_.outputs, half_);
    if (time < lowest) best = method;
    lowest = std::min(lowest, time);
  }
  return best;
}

std::vector<ConvMethod> Convolution::methods(const Geometry& geometry) const {
  std::vector all{ConvMethod::Direct, ConvMethod::Winograd2, ConvMethod::Winograd4,
                  ConvMethod::FreshWinograd4};
  std::erase_if(all, [&](ConvMethod method) { return !offers(method, geometry); });
  std::swap(all[0], *std::ranges::find(all, best_method(geometry)));
  return all;
}

void Convolution::run(ConvMethod method, const float* images, const Geometry& geometry,
                      const Epilogue& epilogue, ThreadPool& pool) const {
  if (geometry.pixels() == 0 || filter_.outputs == 0) return;
  if (is_depthwise()) return run_depthwise(images, geometry, epilogue.simplified(), pool);
  if (method == ConvMethod::Direct) return run_direct(images, geometry, epilogue, pool);
  run_winograd(method, images, flattened(geometry), epilogue.simplified(), pool);
}

void Convolution::run_part(const float* images, const Geometry& geometry, Interval pixels,
                           const Epilogue& epilogue, ThreadPool& pool) const {
  if (!is_depthwise())
    return multiply(patches_of({images, filter_.inputs}, geometry, pixels), *groups_[0], epilogue, pool);
  depthwise({pixels_of(images, filter_.groups), geometry, depthwise_, 1, 1, pixels, epilogue.simplified()},
            pool);
}

void Convolution::run_direct(const float* images, const Geometry& geometry, const Epilogue& epilogue,
                             ThreadPool& pool) const {
  const Rows pixels{images, filter_.groups * filter_.inputs};
  const int64_t count = geometry.pixels();
  if (filter_.groups == 1)
    return multiply(patches_of(pixels, geometry, {0, count}), *groups_[0], epilogue, pool);
  constexpr int64_t kMostPixels = 192;
  constexpr int64_t kFewestPixels = 24;
  // Even parts, so that none has so few rows that it sums in another order.
  const int64_t parts = std::max(ceil_div(count, kMostPixels),
                                 std::min(ceil_div(pool.size(), filter_.groups), count / kFewestPixels));
  pool.for_each(parts * filter_.groups, [&](int64_t task) {
    const int64_t group = task % filter_.groups;
    const int64_t part = task / filter_.groups;
    const Interval own{count * part / parts, count * (part + 1) / parts};
    multiply(patches_of(pixels.from(0, group * filter_.inputs), geometry, own), *groups_[group],
             epilogue.from(own.begin, group * filter_.outputs), ThreadPool::serial());
  });
}

void Convolution::run_depthwise(const float* images, const Geometry& geometry, const Epilogue& epilogue,
                                ThreadPool& pool) const {
  const int64_t copies = filter_.outputs;
  if (copies == 1 || filter_.inputs > 1) {
    return depthwise({pixels_of(images, filter_.groups * filter_.inputs),
                      geometry,
                      depthwise_,
                      filter_.inputs,
                      filter_.outputs,
                      {0, geometry.pixels()},
                      epilogue},
                     pool);
  }
  const int64_t count =
      geometry.batch * geometry.z.input * geometry.y.input * geometry.x.input * filter_.groups;
  const Scratch repeated(count * copies * sizeof(float));
  pool.for_ranges(count, 8192, [&](int64_t begin, int64_t end) {
    // What spills over is overwritten by the next channel's.
    const int64_t spilling = copies <= kQuad ? std::max(begin, end - kQuad) : begin;
    auto* to = repeated.as<float>();
    for (int64_t i = begin; i < spilling; ++i)
      store_quad(Quad{images[i], images[i], images[i], images[i]}, to + i * copies);
    for (int64_t i = spilling; i < end; ++i) std::fill_n(to + i * copies, copies, images[i]);
  });
  depthwise({pixels_of(repeated.as<float>(), filter_.groups * copies),
             geometry,
             depthwise_,
             1,
             1,
             {0, geometry.pixels()},
             epilogue},
            pool);
}

void Convolution::run_winograd(ConvMethod method, const float* images, const Geometry& geometry,
                               const Epilogue& epilogue, ThreadPool& pool) const {
  const WinogradWeights::Kind kind{sides_for(method, geometry), geometry.y.size, geometry.x.size,
                                   method == ConvMethod::FreshWinograd4};
  const WinogradWeights& weights = [&]() -> const WinogradWeights& {
    std::list<WinogradWeights>& all = transformed_->weights;
    const std::scoped_lock making(transformed_->making);
    if (const auto found = std::ranges::find(all, kind, &WinogradWeights::kind); found != all.end())
      return *found;
    WinogradWeights made(kind, *groups_[0], filter_.inputs, half_, pool);
    const BriefLock lock;
    return all.emplace_back(std::move(made));
  }();
  const auto directly = [&](Interval pixels, Interval columns) {
    multiply_part(patches_of({images, filter_.inputs}, geometry, pixels), *groups_[0], {0, pixels.size()},
                  columns, epilogue.from(pixels.begin, 0));
  };
  winograd({images, filter_.inputs, geometry, weights, epilogue, directly}, pool);
}

}  // namespace unbent::kernels
