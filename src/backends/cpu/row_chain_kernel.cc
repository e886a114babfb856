#include "backends/cpu/row_chain.h"

#include <algorithm>
#include <deque>

#include "backends/cpu/bands.h"
#include "backends/cpu/lane.h"
#include "backends/cpu/lowering.h"
#include "backends/cpu/row_tiles.h"
#include "base/cancellation.h"
#include "base/memory.h"
#include "ops/linear.h"

namespace unbent::cpu {
namespace {

constexpr int64_t kStagesBetweenPolls = 4;

/// Where a stage finds an operand.
struct Source {
  enum class Kind : uint8_t { WholeInput, InputRows, OutputRows, Temporary, BandRows, WholeBand };

  Kind kind = Kind::Temporary;
  /// Of the chain's input or output; for a temporary, its first column in a scratch row.
  int64_t index = 0;
  DType dtype = DType::F32;
  int rank = 0;
  int64_t width = 0;
};

struct Stage {
  std::unique_ptr<const Kernel> kernel;
  /// The inputs, then the output.
  std::vector<Source> operands;
};

/// An image that the early stages make for a later one to slide over.
struct Image {
  /// The stage that does.
  size_t reader;
  AxisWindow window;
  Scalar pad_before;
  std::vector<Scalar> shape;
  Scalar output_slabs;
  int64_t pixel_bytes;
};

/// Some rows, and the stages to take them through.
struct Tile {
  kernels::Interval stages;
  kernels::Interval rows;
  /// If the chain has an image: its shape, and where its first pixel would lie if it were whole.
  Extents image_shape;
  uintptr_t image = 0;
};

class RowChainKernel final : public Kernel {
 public:
  RowChainKernel(std::vector<Stage> stages, std::optional<Image> image, int64_t scratch_width,
                 std::array<ChainWork, 2> work)
      : stages_(std::move(stages)), image_(std::move(image)), scratch_width_(scratch_width), work_(work) {}

  void run(Call& call) const override {
    const int64_t rows = call.output().row_count();
    if (!image_) return run_tiles(call, {{0, std::ssize(stages_)}, {0, rows}}, work_[0]);
    if (rows == 0) return;
    Shape shape;
    for (const Scalar size : image_->shape) shape.push_back(call.size(size));
    const auto reader = static_cast<int64_t>(image_->reader);
    Tile early{{0, reader}, {0, checked_count(shape) / shape.back()}, shape};
    Tile late{{reader, std::ssize(stages_)}, {0, rows}, shape};
    const Bands bands(
        {.images = shape[0],
         .slabs = {shape[1], call.size(image_->output_slabs), image_->window.size, image_->window.stride,
                   image_->window.dilation, call.size(image_->pad_before)},
         .slab_pixels = count_of(Extents(shape).subspan(2)) / shape.back(),
         .pixel_bytes = image_->pixel_bytes},
        call.pool().size(), core_);
    if (bands.tasks() == 0) {
      const Scratch whole(early.rows.size() * image_->pixel_bytes);
      early.image = late.image = reinterpret_cast<uintptr_t>(whole.as<std::byte>());
      run_tiles(call, early, work_[0]);
      return run_tiles(call, late, work_[1]);
    }
    std::deque<Lane>& lanes = lanes_of(call, call.pool().size());
    const int64_t slab_rows = rows / shape[0] / call.size(image_->output_slabs);
    call.pool().for_each_in_lanes(bands.tasks(), [&](int64_t task, int lane) {
      const auto run_rows = [&](Tile tile, const ChainWork& work, kernels::Interval all, uintptr_t image) {
        const int64_t tiles = count_row_tiles(work, all.size(), 1, core_);
        tile.image = image;
        for (int64_t i = 0, count = std::max<int64_t>(tiles, 1); i < count; ++i) {
          tile.rows = {all.begin + all.size() * i / count, all.begin + all.size() * (i + 1) / count};
          run_tile(lanes[lane], call, tile, ThreadPool::serial());
        }
      };
      bands.run(
          task, [&](kernels::Interval pixels, uintptr_t image) { run_rows(early, work_[0], pixels, image); },
          [&](kernels::Interval slabs, uintptr_t image) {
            run_rows(late, work_[1], {slabs.begin * slab_rows, slabs.end * slab_rows}, image);
          });
    });
  }

  double flops(Call& call) const override {
    // Work is in proportion to rows, so whatever tile a lane ran last tells it.
    int64_t pixels = 1;
    for (size_t axis = 0; image_ && axis + 1 < image_->shape.size(); ++axis)
      pixels *= call.size(image_->shape[axis]);
    for (Lane& lane : call.state<std::deque<Lane>>()) {
      if (std::ranges::any_of(lane.calls, [](const Call& each) { return each.output().count() == 0; }))
        continue;
      double total = 0;
      for (size_t i = 0; i < stages_.size(); ++i) {
        const int64_t rows = image_ && i < image_->reader ? pixels : call.output().row_count();
        total += stages_[i].kernel->flops(lane.calls[i]) * static_cast<double>(rows) /
                 static_cast<double>(lane.calls[i].output().row_count());
      }
      return total;
    }
    return 0;
  }

 private:
  std::deque<Lane>& lanes_of(Call& call, int64_t count) const {
    auto& lanes = call.state<std::deque<Lane>>();
    while (std::ssize(lanes) < count) prepare(lanes.emplace_back(), call);
    return lanes;
  }

  void run_tiles(Call& call, const Tile& all, const ChainWork& work) const {
    const int64_t rows = all.rows.size();
    const int64_t threads = call.pool().size();
    const int64_t tiles = count_row_tiles(work, rows, threads, core_);
    std::deque<Lane>& lanes = lanes_of(call, tiles > 0 ? threads : 1);
    if (tiles == 0) return run_tile(lanes[0], call, all, call.pool());

    // Products work on six rows at a time.
    const int64_t grain = tiles > threads ? 6 : 1;
    const auto start_of = [&](int64_t tile) { return std::min(rows, round_up(rows * tile / tiles, grain)); };
    call.pool().for_each_in_lanes(tiles, [&](int64_t index, int lane) {
      Tile tile = all;
      tile.rows = {start_of(index), start_of(index + 1)};
      run_tile(lanes[lane], call, tile, ThreadPool::serial());
    });
  }

  void prepare(Lane& lane, const Call& call) const {
    for (const Stage& stage : stages_) lane.add_stage(stage.operands, call);
  }

  static void point(View& view, const Source& source, const Call& call, const Tile& tile, float* scratch) {
    const int64_t begin = tile.rows.begin;
    const int64_t rows = tile.rows.size();
    const auto in_image = [&](int64_t pixel) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      return reinterpret_cast<std::byte*>(tile.image + pixel * source.width * size_of(source.dtype));
    };
    if (source.kind == Source::Kind::WholeBand) {
      view.set_dense_layout(tile.image_shape.data());
      view.data = in_image(0);
      return;
    }
    if (source.kind == Source::Kind::WholeInput) {
      const View& whole = call.input(source.index);
      view.set_layout(whole.shape().data(), whole.strides().data());
      view.data = whole.data;
      return;
    }
    int64_t stride = source.width;
    if (source.kind == Source::Kind::Temporary) {
      view.data = reinterpret_cast<std::byte*>(scratch + source.index * round_up(rows, 16));
    } else if (source.kind == Source::Kind::BandRows) {
      view.data = in_image(begin);
    } else {
      const View& whole =
          source.kind == Source::Kind::InputRows ? call.input(source.index) : call.output(source.index);
      stride = whole.row_stride();
      view.data = whole.data + begin * stride * static_cast<int64_t>(size_of(source.dtype));
    }
    std::array<int64_t, kMaxRank> shape;
    std::array<int64_t, kMaxRank> strides;
    for (int axis = 0, last = source.rank - 1; axis <= last; ++axis) {
      shape[axis] = axis == last ? source.width : axis == last - 1 ? rows : 1;
      strides[axis] = axis == last ? 1 : axis == last - 1 ? stride : stride * rows;
    }
    view.set_layout(shape.data(), strides.data());
  }

  void run_tile(Lane& lane, const Call& call, const Tile& tile, ThreadPool& pool) const {
    if (tile.rows.size() == 0) return;
    const Scratch scratch(round_up(tile.rows.size(), 16) * scratch_width_ * sizeof(float));
    auto view = lane.views.begin();
    for (int64_t i = 0; i < tile.stages.begin; ++i) view += std::ssize(stages_[i].operands);
    for (int64_t i = tile.stages.begin; i < tile.stages.end; ++i) {
      for (const Source& source : stages_[i].operands)
        point(*view++, source, call, tile, scratch.as<float>());
      if (i % kStagesBetweenPolls == kStagesBetweenPolls - 1) poll_cancellation();
      lane.calls[i].set_pool(pool);
      lane.calls[i].set_first_row(tile.rows.begin);
      stages_[i].kernel->run(lane.calls[i]);
    }
  }

  std::vector<Stage> stages_;
  std::optional<Image> image_;
  int64_t scratch_width_;
  /// Of the stages before the image's reader, or of all; and of the rest.
  std::array<ChainWork, 2> work_;
  Core core_ = this_core();
};

/// Gives each value of a chain its place, reusing the scratch of those that are dead.
class Places {
 public:
  explicit Places(const Region& region) : region_(region) {}

  Source define(const Node& node) {
    const Value* value = node.output();
    Source place{.width = value->dim(-1).value()};
    const auto result = std::ranges::find(region_.results(), value);
    if (result != region_.results().end()) {
      place.kind = Source::Kind::OutputRows;
      place.index = result - region_.results().begin();
    } else if (const Node* user = passes::sole_user(value);
               user != nullptr && slides(*user) && user->inputs[0] == value) {
      place.kind = Source::Kind::BandRows;
    } else {
      std::erase_if(live_, [&](const auto& entry) { return last_use(entry.second) < node.order; });
      for (const auto& [index, other] : live_) {
        if (index - place.index >= place.width) break;
        place.index = index + other->dim(-1).value();
      }
      live_[place.index] = value;
      width = std::max(width, place.index + place.width);
    }
    places_[value] = place;
    return typed(place, value);
  }

  Source find(const Node& node, const KernelInput& operand, bool is_first) {
    const Value* value = operand.value;
    if (value->region == &region_ && is_first && slides(node))
      return typed({.kind = Source::Kind::WholeBand}, value);
    if (value->region == &region_) return typed(places_.at(stored(value)), value);
    const bool by_rows = follows_rows(node, value) && !(is_first && slides(node));
    inputs.push_back({operand.value, by_rows ? std::max(operand.layout, Layout::Rows) : operand.layout});
    return typed({.kind = by_rows ? Source::Kind::InputRows : Source::Kind::WholeInput,
                  .index = std::ssize(inputs) - 1,
                  .width = by_rows ? value->dim(-1).value() : 0},
                 value);
  }

  std::vector<KernelInput> inputs;
  int64_t width = 0;

 private:
  static Source typed(Source source, const Value* value) {
    source.dtype = value->dtype();
    source.rank = value->rank();
    return source;
  }

  static const Value* stored(const Value* value) {
    return value->producer->op->is_view() ? stored(value->producer->inputs[0]) : value;
  }

  static int64_t last_use(const Value* value) {
    int64_t last = 0;
    for (const Node* user : value->users)
      last = std::max(last, user->op->is_view() ? last_use(user->output()) : user->order);
    return last;
  }

  const Region& region_;
  std::map<const Value*, Source> places_;
  std::map<int64_t, const Value*> live_;
};

void add_work(ChainWork& work, const Node& node, const Stage& stage) {
  ++work.stages;
  int64_t width = 0;
  for (const Source& source : stage.operands) width += source.width;
  work.widest = std::max(work.widest, width);
  const ops::FusedProduct* multiplies = ops::as_product(*node.op);
  if (multiplies == nullptr) return;
  work.depths += stage.operands[0].width;
  for (const Value* weights : multiplies->weights(node.inputs)) {
    if (const Dim count = product(weights->shape()); count.is_constant()) work.weights += count.value();
  }
}

}  // namespace

Lowered lower_row_chain(const Node& group, Lowering& with) {
  Places places(*group.regions[0]);
  std::vector<Stage> stages;
  std::optional<Image> image;
  std::array<ChainWork, 2> work;
  std::string name = "chain";
  for (const Node* node : group.regions[0]->nodes()) {
    if (node->op->is_view()) continue;
    Lowered lowered = lower(*node, with);
    UNBENT_CHECK(lowered.placement == Placement::Fresh);
    Stage& stage = stages.emplace_back(std::move(lowered.kernel));
    for (const KernelInput& operand : lowered.inputs)
      stage.operands.push_back(places.find(*node, operand, stage.operands.empty()));
    stage.operands.push_back(places.define(*node));
    if (stage.operands[0].kind == Source::Kind::WholeBand) {
      const Value* x = node->inputs[0];
      const AxisWindow window = node->op->window_along(1).value();
      image = {stages.size() - 1,
               window,
               with.sizes.scalar(window.pad_before),
               with.sizes.scalars(x->shape()),
               with.sizes.scalar(node->output()->dim(1)),
               x->dim(-1).value() * static_cast<int64_t>(size_of(x->dtype()))};
    }
    add_work(work[image ? 1 : 0], *node, stage);
    name += fmt::format("{}{}", stages.size() == 1 ? " " : " > ",
                        lowered.name.empty() ? node->op->name() : lowered.name);
  }
  return {.kernel = std::make_unique<RowChainKernel>(std::move(stages), std::move(image), places.width, work),
          .inputs = std::move(places.inputs),
          .name = name};
}

}  // namespace unbent::cpu
