#include "backends/cpu/row_chain.h"

#include <algorithm>
#include <deque>

#include "backends/cpu/lowering.h"
#include "backends/cpu/row_tiles.h"
#include "base/cancellation.h"
#include "base/memory.h"
#include "ops/linear.h"

namespace unbent::cpu {
namespace {

constexpr size_t kStagesBetweenPolls = 4;

/// Where a stage finds an operand.
struct Source {
  enum class Kind : uint8_t { WholeInput, InputRows, OutputRows, Temporary };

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

/// One thread's calls of the stages.
struct Lane {
  std::deque<LocalView> views;
  std::vector<Call> calls;
};

class RowChainKernel final : public Kernel {
 public:
  RowChainKernel(std::vector<Stage> stages, int64_t scratch_width, ChainWork work)
      : stages_(std::move(stages)), scratch_width_(scratch_width), work_(work) {}

  void run(Call& call) const override {
    const int64_t rows = call.output().row_count();
    const int64_t threads = call.pool().size();
    const int64_t tiles = count_row_tiles(work_, rows, threads, core_);
    auto& lanes = call.state<std::deque<Lane>>();
    while (std::ssize(lanes) < (tiles > 0 ? threads : 1)) prepare(lanes.emplace_back(), call);
    if (tiles == 0) return run_tile(lanes[0], call, 0, rows, call.pool());

    // Products work on six rows at a time.
    const int64_t grain = tiles > threads ? 6 : 1;
    const auto start_of = [&](int64_t tile) { return std::min(rows, round_up(rows * tile / tiles, grain)); };
    call.pool().for_each_in_lanes(tiles, [&](int64_t tile, int lane) {
      run_tile(lanes[lane], call, start_of(tile), start_of(tile + 1), ThreadPool::serial());
    });
  }

  double flops(Call& call) const override {
    // Work is in proportion to rows, so whatever tile a lane ran last tells it.
    for (Lane& lane : call.state<std::deque<Lane>>()) {
      const int64_t rows = lane.calls[0].output().count() == 0 ? 0 : lane.calls[0].output().row_count();
      double total = 0;
      for (size_t i = 0; rows > 0 && i < stages_.size(); ++i)
        total += stages_[i].kernel->flops(lane.calls[i]);
      if (rows > 0) return total * static_cast<double>(call.output().row_count()) / static_cast<double>(rows);
    }
    return 0;
  }

 private:
  void prepare(Lane& lane, const Call& call) const {
    for (const Stage& stage : stages_) {
      std::vector<View*> views;
      views.reserve(stage.operands.size());
      for (const Source& source : stage.operands)
        views.push_back(&lane.views.emplace_back(source.dtype, source.rank));
      View* output = views.back();
      views.pop_back();
      lane.calls.emplace_back(std::move(views), std::vector{output}, call.scalars(), nullptr, call.device());
    }
  }

  static void point(View& view, const Source& source, const Call& call, int64_t begin, int64_t rows,
                    float* scratch) {
    if (source.kind == Source::Kind::WholeInput) {
      const View& whole = call.input(source.index);
      view.set_layout(whole.shape().data(), whole.strides().data());
      view.data = whole.data;
      return;
    }
    int64_t stride = source.width;
    if (source.kind == Source::Kind::Temporary) {
      view.data = reinterpret_cast<std::byte*>(scratch + source.index * round_up(rows, 16));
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

  void run_tile(Lane& lane, const Call& call, int64_t begin, int64_t end, ThreadPool& pool) const {
    if (begin == end) return;
    const Scratch scratch(round_up(end - begin, 16) * scratch_width_ * sizeof(float));
    auto view = lane.views.begin();
    for (size_t i = 0; i < stages_.size(); ++i) {
      for (const Source& source : stages_[i].operands)
        point(*view++, source, call, begin, end - begin, scratch.as<float>());
      if (i % kStagesBetweenPolls == kStagesBetweenPolls - 1) poll_cancellation();
      lane.calls[i].set_pool(pool);
      lane.calls[i].set_first_row(begin);
      stages_[i].kernel->run(lane.calls[i]);
    }
  }

  std::vector<Stage> stages_;
  int64_t scratch_width_;
  ChainWork work_;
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
  ChainWork work;
  std::string name = "chain";
  for (const Node* node : group.regions[0]->nodes()) {
    if (node->op->is_view()) continue;
    Lowered lowered = lower(*node, with);
    UNBENT_CHECK(lowered.placement == Placement::Fresh);
    Stage& stage = stages.emplace_back(std::move(lowered.kernel));
    for (const KernelInput& operand : lowered.inputs)
      stage.operands.push_back(places.find(*node, operand, stage.operands.empty()));
    stage.operands.push_back(places.define(*node));
    add_work(work, *node, stage);
    name += fmt::format("{}{}", stages.size() == 1 ? " " : " > ",
                        lowered.name.empty() ? node->op->name() : lowered.name);
  }
  return {.kernel = std::make_unique<RowChainKernel>(std::move(stages), places.width, work),
          .inputs = std::move(places.inputs),
          .name = name};
}

}  // namespace unbent::cpu
