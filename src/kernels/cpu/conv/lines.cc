#include "kernels/cpu/conv/lines.h"

#include <numeric>

#include "base/cancellation.h"
#include "base/memory.h"
#include "kernels/cpu/conv/depthwise.h"
#include "kernels/cpu/conv/line_sums.h"
#include "kernels/cpu/conv/plane_filters.h"
#include "kernels/cpu/conv/sources.h"
#include "kernels/cpu/move/tile.h"
#include "kernels/cpu/product/product.h"

// A line is cut into *cells*: a stride of input pixels and one output pixel, or the reverse if the
// convolution is transposed. Each channel of each pixel of a cell gets a *plane* of its own, so every tap
// reads and writes consecutive floats.

namespace unbent::kernels {
namespace {

int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

/// The same windows, without last axes that are one pixel long.
Geometry with_long_lines(Geometry geometry) {
  for (int dropped = 0; dropped < 2 && geometry.x.input == 1 && geometry.x.is_pointwise(); ++dropped)
    geometry = {geometry.batch, {}, geometry.z, geometry.y};
  return geometry;
}

/// How the input or the output lies in memory, and in planes.
struct Side {
  Side(int64_t channels, int64_t cell_pixels, bool is_planar)
      : channels(channels),
        cell_pixels(cell_pixels),
        parts(is_planar ? channels : 1),
        pixel_floats(channels / parts) {}

  int64_t planes() const { return cell_pixels * channels; }
  int64_t cell_floats() const { return cell_pixels * pixel_floats; }

  int64_t channels;
  int64_t cell_pixels;
  /// The arrays that an image consists of.
  int64_t parts;
  int64_t pixel_floats;
};

/// What the tasks of a call share. Lines are taken in *pieces* whose planes fit the first cache.
class Plan {
 public:
  Plan(const Filter& filter, bool transposed, bool is_planar, const Geometry& geometry)
      : filter(filter),
        transposed(transposed),
        geometry(geometry),
        in(filter.groups * filter.inputs, transposed ? 1 : geometry.x.stride, is_planar),
        out(filter.groups * filter.outputs, transposed ? geometry.x.stride : 1, is_planar),
        cells(ceil_div(geometry.x.output, out.cell_pixels)),
        terms_(geometry.x.size * filter.inputs * sizeof(LineTerm)),
        starts_((out.cell_pixels + 1) * sizeof(int64_t)) {
    constexpr int64_t kFloatsInCache = 6144;
    const WindowAxis& x = geometry.x;
    const int64_t reach = (x.size - 1) * x.dilation;
    lead = transposed ? floor_div(x.pad_before - reach, x.stride) : -x.pad_before;
    overlap = transposed ? floor_div(x.pad_before + x.stride - 1, x.stride) - lead : reach / x.stride;
    const int64_t fitting = kFloatsInCache / (rows() * in.planes() + 2 * out.planes());
    // Memory takes many planes at once only in long stretches.
    constexpr int64_t kLongStretch = 1024;
    const int64_t longest = std::max({fitting, out.parts > 4 ? kLongStretch : 8 * lanes, 2 * overlap});
    piece = round_up(ceil_div(cells, ceil_div(cells, longest)), lanes);
    // An odd number of vectors keeps the planes in different sets of the cache.
    plane = (ceil_div(piece + overlap, lanes) | 1) * lanes;
    list_terms();
  }

  /// The most input rows that a line reads.
  int64_t rows() const { return geometry.z.size * geometry.y.size; }

  /// Those that add to one pixel of each cell of the output.
  std::span<const LineTerm> terms(int64_t pixel) const {
    const int64_t* start = starts_.as<int64_t>() + pixel;
    return {terms_.as<LineTerm>() + start[0], terms_.as<LineTerm>() + start[1]};
  }

  const Filter& filter;
  bool transposed;
  const Geometry& geometry;
  Side in;
  Side out;
  int64_t cells;
  int64_t lanes = line_lanes();
  /// The input pixel at which the first cell starts.
  int64_t lead;
  /// The cells that a piece reads past its own.
  int64_t overlap;
  int64_t piece;
  /// From one plane to the next.
  int64_t plane;

 private:
  void list_terms() {
    const WindowAxis& x = geometry.x;
    auto* start = starts_.as<int64_t>();
    int64_t count = start[0] = 0;
    for (int64_t pixel = 0; pixel < out.cell_pixels; ++pixel) {
      for (int64_t tap = 0; tap < x.size; ++tap) {
        const int64_t distance = transposed ? pixel - x.position(0, tap) - lead * x.stride : tap * x.dilation;
        if (transposed && distance % x.stride != 0) continue;
        const int64_t first = distance % x.stride * in.channels * plane + distance / x.stride;
        for (int64_t i = 0; i < filter.inputs; ++i)
          terms_.as<LineTerm>()[count++] = {first + i * plane, (tap * filter.inputs + i) * filter.outputs};
      }
      start[pixel + 1] = count;
    }
  }

  Scratch terms_;
  Scratch starts_;
};

/// The planes of the input rows that the last lines read, over one piece.
class RowCache {
 public:
  RowCache(const Plan& plan, const float* images, int64_t first_cell, int64_t cells)
      : plan_(plan),
        images_(images),
        start_(first_cell * plan.in.cell_pixels + plan.lead),
        cells_(cells),
        split_(sizeof(float), {1, plan.in.cell_floats()}, {plan.in.parts * plan.plane, 1}),
        planes_(plan.rows() * row_floats() * sizeof(float)),
        held_(plan.rows() * sizeof(int64_t)) {
    const Geometry& geometry = plan.geometry;
    const int64_t step = plan.in.cell_pixels;
    whole_ = steps_within(start_, step, cells, std::max<int64_t>(geometry.x.input - step + 1, 0));
    row_step_ =
        geometry.y.dilation / (plan.transposed ? std::gcd(geometry.y.stride, geometry.y.dilation) : 1);
    std::fill_n(held_.as<int64_t>(), plan.rows(), -1);
    // Padding lies at the same places in every row.
    if (whole_.size() < cells) std::fill_n(planes_.as<float>(), plan.rows() * row_floats(), 0.0F);
  }

  /// The planes of the row that starts at `pixel` of `image`. No two rows of one line share their memory.
  const float* get(int64_t image, int64_t pixel, int64_t first_tap) {
    const Geometry& geometry = plan_.geometry;
    const WindowAxis& y = geometry.y;
    const int64_t pixels = geometry.z.input * y.input * geometry.x.input;
    const int64_t slice = geometry.z.size == 1 ? 0 : first_tap / (y.size * geometry.x.size);
    const int64_t slot =
        slice * y.size + pixel / (std::max<int64_t>(geometry.x.input, 1) * row_step_) % y.size;
    float* planes = planes_.as<float>() + slot * row_floats();
    if (std::exchange(held_.as<int64_t>()[slot], image * pixels + pixel) == image * pixels + pixel)
      return planes;
    const Side& in = plan_.in;
    for (int64_t part = 0; part < in.parts; ++part)
      split(images_ + ((image * in.parts + part) * pixels + pixel) * in.pixel_floats,
            planes + part * plan_.plane);
    return planes;
  }

 private:
  int64_t row_floats() const { return plan_.in.planes() * plan_.plane; }

  void split(const float* row, float* planes) const {
    const Side& in = plan_.in;
    if (whole_.size() > 0) {
      split_(reinterpret_cast<const std::byte*>(row +
                                                (start_ + whole_.begin * in.cell_pixels) * in.pixel_floats),
             reinterpret_cast<std::byte*>(planes + whole_.begin), in.cell_floats(), whole_.size());
    }
    for (const int64_t cell : {whole_.begin - 1, whole_.end}) {
      if (in.cell_pixels == 1 || cell < 0 || cell >= cells_) continue;
      const int64_t first = start_ + cell * in.cell_pixels;
      const Interval inside = steps_within(first, 1, in.cell_pixels, plan_.geometry.x.input);
      for (int64_t i = inside.begin * in.pixel_floats; i < inside.end * in.pixel_floats; ++i)
        planes[i * in.parts * plan_.plane + cell] = row[first * in.pixel_floats + i];
    }
  }

  const Plan& plan_;
  const float* images_;
  int64_t start_;
  int64_t cells_;
  /// The cells that hold no padding.
  Interval whole_;
  /// Between the rows that one line reads.
  int64_t row_step_;
  TileCopy split_;
  Scratch planes_;
  /// The first pixel of the row in each slot.
  Scratch held_;
};

/// Takes one piece of a line from its planes to the output.
class PieceWriter {
 public:
  PieceWriter(const Plan& plan, const Epilogue& epilogue, int64_t first_cell, int64_t cells)
      : plan_(plan),
        epilogue_(epilogue),
        cells_(cells),
        first_(first_cell * plan.out.cell_pixels),
        count_(std::min(cells * plan.out.cell_pixels, plan.geometry.x.output - first_)),
        join_(sizeof(float), {1, plan.out.parts * plan.plane}, {plan.out.cell_floats(), 1}),
        joined_(cells * plan.out.cell_floats() * sizeof(float)) {
    is_final_ = epilogue.is_simple() && epilogue.residual.data == nullptr && !epilogue.clamps() &&
                epilogue.out.floats().stride == plan.out.pixel_floats &&
                count_ == cells * plan.out.cell_pixels;
  }

  /// Whether the output is planes that can hold the sums.
  bool sums_in_place() const {
    return plan_.out.cell_floats() == 1 && count_ >= plan_.lanes &&
           epilogue_.out.element_size == sizeof(float) && epilogue_.out.bytes.stride == sizeof(float) &&
           epilogue_.gate.data == nullptr && epilogue_.residual.data == nullptr;
  }

  /// A few planes at a time, each finished while it is in the first cache.
  void sum_in_place(const LineSums& all, const Line& line, int64_t channel) const {
    const int64_t at_once = line_outputs();
    for (int64_t output = 0; output < all.outputs; output += at_once) {
      const Epilogue own =
          epilogue_.from(start_of(line) + (channel + output) * part_pixels(), 0).every(part_pixels());
      const OutputRows planes = own.out.floats();
      LineSums some = all;
      some.outputs = std::min(at_once, all.outputs - output);
      some.group.weights += output;
      if (some.bias != nullptr) some.bias += output;
      some.to = planes;
      sum_lines(some, count_);
      if (!own.is_simple() || own.clamps()) finish_rows(own, planes, some.outputs, count_);
    }
  }

  /// May overwrite `planes`.
  void write(float* planes, const Line& line) const {
    const Side& out = plan_.out;
    const int64_t start = start_of(line);
    if (out.parts > 1 && out.cell_floats() == 1)
      return finish_rows(epilogue_.from(start, 0).every(part_pixels()), {planes, plan_.plane}, out.parts,
                         count_);
    for (int64_t part = 0; part < out.parts; ++part) {
      const int64_t pixel = start + part * part_pixels();
      float* sums = planes + part * plan_.plane;
      if (out.cell_floats() > 1) {
        float* joined = is_final_ ? epilogue_.out.floats().row(pixel) : joined_.as<float>();
        join_(reinterpret_cast<const std::byte*>(sums), reinterpret_cast<std::byte*>(joined), cells_,
              out.cell_floats());
        if (is_final_) continue;
        sums = joined;
      }
      finish_rows(epilogue_.from(pixel, 0), {sums, out.pixel_floats}, count_, out.pixel_floats);
    }
  }

 private:
  int64_t part_pixels() const {
    return plan_.geometry.z.output * plan_.geometry.y.output * plan_.geometry.x.output;
  }

  /// The first pixel of the piece, in the first part of the line's image.
  int64_t start_of(const Line& line) const {
    const Geometry& geometry = plan_.geometry;
    return line.image * plan_.out.parts * part_pixels() +
           (line.z * geometry.y.output + line.y) * geometry.x.output + first_;
  }

  const Plan& plan_;
  const Epilogue& epilogue_;
  int64_t cells_;
  /// In pixels.
  int64_t first_;
  int64_t count_;
  /// Whether the sums go out as they are.
  bool is_final_;
  TileCopy join_;
  Scratch joined_;
};

void convolve_piece(const Plan& plan, const float* weights, const float* images, const Epilogue& epilogue,
                    int64_t first_cell, Interval lines) {
  const Filter& filter = plan.filter;
  const int64_t cells = std::min(plan.piece, plan.cells - first_cell);
  const int64_t width = round_up(cells, plan.lanes);
  const int64_t tap_weights = filter.inputs * filter.outputs;
  RowCache cache(plan, images, first_cell, width + plan.overlap);
  const PieceWriter writer(plan, epilogue, first_cell, cells);
  const Scratch table(plan.rows() * sizeof(SourceRow));
  const Scratch planes(writer.sums_in_place() ? 0 : plan.out.planes() * plan.plane * sizeof(float));
  WorkMeter meter;
  for (int64_t index = lines.begin; index < lines.end; ++index) {
    const Line line = plan.geometry.line(index);
    auto* last = table.as<SourceRow>();
    const auto add_row = [&](int64_t tap, int64_t pixel) {
      *last++ = {cache.get(line.image, pixel, tap), weights + tap * tap_weights};
    };
    plan.transposed ? for_each_source_row(plan.geometry, line, add_row)
                    : plan.geometry.for_each_input_row({0, line.z, line.y}, add_row);
    for (int64_t group = 0; group < filter.groups; ++group) {
      const int64_t channel = group * filter.outputs;
      meter.add(filter.taps * tap_weights * width / plan.lanes);
      LineSums sums{{table.as<SourceRow>(), last},
                    plan.terms(0),
                    {group * filter.inputs * plan.plane, group * filter.taps * tap_weights},
                    filter.outputs,
                    epilogue.bias != nullptr ? epilogue.bias + channel : nullptr};
      if (writer.sums_in_place()) writer.sum_in_place(sums, line, channel);
      for (int64_t pixel = 0; !writer.sums_in_place() && pixel < plan.out.cell_pixels; ++pixel) {
        sums.terms = plan.terms(pixel);
        sums.to = {planes.as<float>() + (pixel * plan.out.channels + channel) * plan.plane, plan.plane};
        sum_lines(sums, width);
      }
    }
    if (!writer.sums_in_place()) writer.write(planes.as<float>(), line);
  }
}

void convolve(const Plan& plan, const float* weights, const float* images, const Epilogue& epilogue,
              ThreadPool& pool) {
  constexpr int64_t kWorkPerTask = 1 << 18;
  constexpr int64_t kWorkToMove = 8;
  constexpr int64_t kWorkPerLine = 4096;
  const Filter& filter = plan.filter;
  const int64_t lines = plan.geometry.lines();
  const int64_t pieces = ceil_div(plan.cells, plan.piece);
  const int64_t work = kWorkPerLine + plan.piece * (filter.taps * filter.inputs * plan.out.channels +
                                                    kWorkToMove * (plan.in.planes() + plan.out.planes()));
  // The first line of a band finds none of its rows in the cache.
  const int64_t fewest_lines =
      std::max(kWorkPerTask / work + 1, std::min(4 * (plan.rows() - 1), lines / pool.size()));
  const int64_t bands = std::clamp<int64_t>(lines / fewest_lines, 1, 8 * int64_t{pool.size()});
  pool.for_ranges(bands * pieces, kWorkPerTask / (work * (lines / bands)) + 1,
                  [&](int64_t begin, int64_t end) {
                    for (int64_t task = begin; task < end; ++task) {
                      const int64_t band = task / pieces;
                      poll_cancellation();
                      convolve_piece(plan, weights, images, epilogue, task % pieces * plan.piece,
                                     {lines * band / bands, lines * (band + 1) / bands});
                    }
                  });
}

bool filters_planes(const Filter& filter, bool transposed, const Geometry& geometry) {
  return !transposed && filter.inputs == 1 && filter.outputs == 1 && can_filter_planes(geometry);
}

}  // namespace

bool LineConvolution::suits(const Filter& filter, bool transposed, const Geometry& windows, bool in_planes) {
  const WindowAxis& x = windows.x;
  constexpr int64_t kLongestStride = 16;
  constexpr int64_t kLongestReach = 8192;
  const int64_t lanes = line_lanes();
  const int64_t depth = filter.inputs * filter.taps;
  const bool has_long_lines = 2 * x.output >= lanes;
  if (!has_long_lines || x.stride > kLongestStride || (x.size - 1) * x.dilation > kLongestReach) return false;
  if (depth == 0 || depth > (filter.inputs < lanes ? kDeepestSum : kSumRun) || filter.outputs == 0)
    return false;
  // Each input would be moved to a plane for a single use.
  if (filter.taps == 1 && filter.inputs >= lanes) return false;
  if (in_planes && filters_planes(filter, transposed, windows) && x.output >= 3 * lanes) return true;
  constexpr int64_t kShallow = 64;
  if (in_planes && filter.groups == 1 && depth <= kShallow && x.output >= 2 * lanes) return true;
  const bool shares_vectors =
      filter.inputs == 1 || (!transposed && is_small_group(filter.groups, filter.inputs, filter.outputs));
  return shares_vectors ? 2 * filter.groups * filter.outputs <= lanes : 4 * filter.outputs <= 3 * lanes;
}

LineConvolution::LineConvolution(const Filter& filter, const float* scales, bool transposed)
    : filter_(filter), transposed_(transposed) {
  filter_.weights = nullptr;
  weights_.reserve(filter.groups * filter.taps * filter.inputs * filter.outputs);
  for (int64_t group = 0; group < filter.groups; ++group) {
    const float* own = filter.weights + group * filter.inputs * filter.outputs * filter.taps;
    for (int64_t tap = 0; tap < filter.taps; ++tap) {
      for (int64_t i = 0; i < filter.inputs; ++i) {
        for (int64_t o = 0; o < filter.outputs; ++o) {
          const int64_t pair = transposed ? i * filter.outputs + o : o * filter.inputs + i;
          weights_.push_back(own[pair * filter.taps + tap] *
                             (scales != nullptr ? scales[group * filter.outputs + o] : 1.0F));
        }
      }
    }
  }
}

void LineConvolution::run(const float* images, const Geometry& geometry, const Epilogue& epilogue,
                          ThreadPool& pool) const {
  if (geometry.pixels() == 0) return;
  convolve(Plan(filter_, transposed_, false, with_long_lines(geometry)), weights_.data(), images, epilogue,
           pool);
}

void LineConvolution::run_on_planes(const float* images, const Geometry& geometry, Epilogue epilogue,
                                    ThreadPool& pool) const {
  if (geometry.pixels() == 0) return;
  epilogue.out.bytes.stride = epilogue.out.element_size;
  if (filters_planes(filter_, transposed_, geometry) && geometry.x.output > 1)
    return filter_planes(images, filter_.groups, geometry, weights_.data(), epilogue, pool);
  convolve(Plan(filter_, transposed_, true, with_long_lines(geometry)), weights_.data(), images, epilogue,
           pool);
}

}  // namespace unbent::kernels
