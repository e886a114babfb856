#include "backends/cpu/slab_chain.h"

#include <algorithm>
#include <deque>

#include "backends/cpu/lane.h"
#include "base/memory.h"
#include "base/platform/machine.h"
#include "kernels/cpu/nest.h"
#include "kernels/cpu/slabs.h"

namespace unbent::cpu {
namespace {

using kernels::Slab;

/// Where a stage finds an operand.
struct SlabOperand {
  enum class Kind : uint8_t { Input, Output, Temporary };

  Kind kind;
  /// Among those of its kind.
  size_t index;
  DType dtype;
  int rank;
  /// For an input, a bit for each axis that runs along that of the slab.
  uint32_t follows = UINT32_MAX;
};

struct SlabStage {
  std::unique_ptr<const Kernel> kernel;
  /// The inputs, then the output.
  std::vector<SlabOperand> operands;
};

struct SlabTemporary {
  Scalar width;
  int64_t element_size;
};

class SlabChainKernel final : public Kernel {
 public:
  SlabChainKernel(std::vector<SlabStage> stages, std::vector<SlabTemporary> temporaries, bool multiplies)
      : stages_(std::move(stages)), temporaries_(std::move(temporaries)), multiplies_(multiplies) {}

  void run(Call& call) const override {
    const Extents leading = call.output().shape().first(call.output().rank() - 1);
    const int64_t all = count_of(leading);
    if (all == 0) return;
    ThreadPool& pool = call.pool();
    int64_t row_bytes = 1;
    for (const auto& [width, size] : temporaries_) row_bytes += call.size(width) * size;
    // Each slab packs the right operand of a product anew.
    const int64_t fewest = multiplies_ ? 96 : std::max<int64_t>(kernels::grain_for(row_bytes), 2);
    const int64_t in_cache = std::max(cache_sizes().level2 / (multiplies_ ? 2 : 8) / row_bytes, fewest);
    const bool shares = all >= fewest * pool.size();
    const kernels::Slabs slabs(leading, shares ? std::min(in_cache, ceil_div(all, pool.size())) : all);
    auto& lanes = call.state<std::deque<Lane>>();
    while (std::ssize(lanes) < (shares ? pool.size() : 1)) prepare(lanes.emplace_back(), call);
    pool.for_each_in_lanes(slabs.count(), [&](int64_t index, int lane) {
      run_slab(lanes[lane], call, slabs[index], shares ? ThreadPool::serial() : pool);
    });
  }

  double flops(Call& call) const override {
    // Work is in proportion to rows, so whatever slab a lane ran last tells it.
    for (Lane& lane : call.state<std::deque<Lane>>()) {
      if (lane.calls.back().output().count() == 0) continue;
      double total = 0;
      for (size_t i = 0; i < stages_.size(); ++i) total += stages_[i].kernel->flops(lane.calls[i]);
      return total * static_cast<double>(call.output().row_count()) /
             static_cast<double>(lane.calls.back().output().row_count());
    }
    return 0;
  }

 private:
  void prepare(Lane& lane, const Call& call) const {
    for (const SlabStage& stage : stages_) lane.add_stage(stage.operands, call);
  }

  int64_t bytes_before(size_t temporary, const Call& call, int64_t rows) const {
    int64_t bytes = 0;
    for (const auto& [width, size] : std::span(temporaries_).first(temporary))
      bytes += round_up(checked_count(std::array{rows, call.size(width), size}), kAlignment);
    return bytes;
  }

  void point(View& view, const SlabOperand& operand, const Call& call, const Slab& slab,
             std::byte* scratch) const {
    std::array<int64_t, kMaxRank> shape;
    if (operand.kind == SlabOperand::Kind::Temporary) {
      std::copy_n(slab.size.begin(), operand.rank - 1, shape.begin());
      shape[operand.rank - 1] = call.size(temporaries_[operand.index].width);
      view.set_dense_layout(shape.data());
      view.data = scratch + bytes_before(operand.index, call, slab.items);
      return;
    }
    const View& whole =
        operand.kind == SlabOperand::Kind::Input ? call.input(operand.index) : call.output(operand.index);
    view.data = whole.data;
    for (int axis = 0; axis < operand.rank; ++axis) {
      if (axis + 1 == operand.rank || (operand.follows >> axis & 1) == 0 || whole.dim(axis) == 1) {
        shape[axis] = whole.dim(axis);
        continue;
      }
      shape[axis] = slab.size[axis];
      if (whole.count() > 0) {
        view.data += slab.start[axis] * whole.stride(axis) * static_cast<int64_t>(size_of(operand.dtype));
      }
    }
    view.set_layout(shape.data(), whole.strides().data());
  }

  void run_slab(Lane& lane, const Call& call, const Slab& slab, ThreadPool& pool) const {
    const Scratch scratch(bytes_before(temporaries_.size(), call, slab.items));
    auto view = lane.views.begin();
    for (size_t i = 0; i < stages_.size(); ++i) {
      for (const SlabOperand& operand : stages_[i].operands)
        point(*view++, operand, call, slab, scratch.as<std::byte>());
      lane.calls[i].set_pool(pool);
      stages_[i].kernel->run(lane.calls[i]);
    }
  }

  std::vector<SlabStage> stages_;
  std::vector<SlabTemporary> temporaries_;
  bool multiplies_;
};

}  // namespace

Lowered lower_slab_chain(const Node& group, Lowering& with) {
  using enum SlabOperand::Kind;
  const Region& region = *group.regions[0];
  std::vector<SlabStage> stages;
  std::vector<SlabTemporary> temporaries;
  std::map<const Value*, SlabOperand> places;
  bool multiplies = false;
  Lowered chain{.name = std::string(kSlabChain)};
  for (const Node* node : region.nodes()) {
    Lowered lowered = lower(*node, with);
    UNBENT_CHECK(lowered.placement == Placement::Fresh && lowered.inputs.size() == node->inputs.size());
    SlabStage& stage = stages.emplace_back(std::move(lowered.kernel));
    multiplies |= multiplies_matrices(*node);
    const Value* made = node->output();
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      Value* value = node->inputs[i];
      if (value->region == &region) {
        stage.operands.push_back(places.at(value));
        continue;
      }
      uint32_t follows = 0;
      for (int axis = 0; axis + 1 < made->rank(); ++axis)
        follows |= node->op->input_axis(node->inputs, i, axis) == axis ? 1U << axis : 0;
      stage.operands.push_back({Input, chain.inputs.size(), value->dtype(), value->rank(), follows});
      chain.inputs.push_back({value});
    }
    const size_t result = std::ranges::find(region.results(), made) - region.results().begin();
    const bool leaves = result < region.results().size();
    stage.operands.push_back(
        {leaves ? Output : Temporary, leaves ? result : temporaries.size(), made->dtype(), made->rank()});
    places.emplace(made, stage.operands.back());
    if (!leaves)
      temporaries.push_back({with.sizes.scalar(made->dim(-1)), static_cast<int64_t>(size_of(made->dtype()))});
    chain.name += fmt::format("{}{}", stages.size() == 1 ? " " : " > ",
                              lowered.name.empty() ? node->op->name() : lowered.name);
  }
  chain.kernel = std::make_unique<SlabChainKernel>(std::move(stages), std::move(temporaries), multiplies);
  return chain;
}

}  // namespace unbent::cpu
