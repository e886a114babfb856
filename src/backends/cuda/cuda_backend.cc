// The module's one export, and the way from a graph to a program.

#include <algorithm>

#include "backends/common/accelerator.h"
#include "backends/common/backend.h"
#include "backends/common/builtins.h"
#include "backends/cuda/appends.h"
#include "backends/cuda/attention_op.h"
#include "backends/cuda/half_operands.h"
#include "backends/cuda/layer_op.h"
#include "backends/cuda/lookups.h"
#include "backends/cuda/lowering.h"
#include "backends/cuda/tensors.h"
#include "ir/core_ops.h"
#include "ops/strided.h"
#include "passes/passes.h"

namespace unbent::cuda {
namespace {

Values decompose(Builder& b, const Node& node) {
  return node.regions.empty() && !has_kernel(node) && !suits_layer(node) ? node.op->decompose(b, node.inputs)
                                                                         : Values();
}

/// For asking whether a node can be lowered, with no program to put it in.
struct NoRegisters final : ScalarSource {
  Scalar scalar(const Dim& /*dim*/) override { return {}; }
  Scalar symbol(int /*id*/) override { return {}; }
};

/// What all the programs of a session share.
struct Shared {
  const Gpu& gpu;
  Rounding rounding;
  std::shared_ptr<TimingCache> timings;
  WeightCache weights;
};

/// Lowers one graph.
class CudaBackend final : public Backend {
 public:
  CudaBackend(Shared& shared, const Graph& graph)
      : shared_(shared), graph_(graph), module_(std::make_shared<Module>(shared.gpu)) {
    const Roundings roundings(graph, shared.rounding);
    for_each_node(graph.root(), [&](const Node* node) {
      if (has_kernel(*node)) with_kernels_.emplace(node, roundings.of(*node));
    });
    store_operands_as_half(with_kernels_, roundings.variance());
  }

  void load_kernels() { module_->load(); }

  std::shared_ptr<const Device> device() const override { return {std::shared_ptr<void>(), &shared_.gpu}; }

  Lowered lower(const Node& node, ScalarSource& sizes) override {
    if (!with_kernels_.contains(&node)) return lower_plainly(node, sizes);
    if (grows_a_cache(node)) return lower_as_append(node);
    Lowering with{sizes,           shared_.weights,         shared_.gpu,          *module_,
                  shared_.timings, with_kernels_.at(&node), site_of(graph_, node)};
    return cuda::lower(node, with);
  }

  Tensor resident(const Tensor& constant) override {
    const auto held = shared_.weights.get(constant, "resident on the device", [&](const Tensor& aligned) {
      return shared_.gpu.upload(ops::without_repeats(aligned));
    });
    return ops::expanded(Tensor::view(held->dtype(), held->shape(), held->data(), {}, held),
                         constant.shape());
  }

  WeightCache& weights() override { return shared_.weights; }

 private:
  Shared& shared_;
  const Graph& graph_;
  std::shared_ptr<Module> module_;
  std::map<const Node*, Rounding> with_kernels_;
};

class CudaAccelerator final : public Accelerator {
 public:
  explicit CudaAccelerator(const SessionOptions& options)
      : shared_{Gpu::open(options.device), options.precision == Precision::Fp16 ? Rounding::Half
                                           : options.tf32                       ? Rounding::Tf32
                                                                                : Rounding::None} {
    if (TimingCache::is_wanted(options))
      shared_.timings = std::make_shared<TimingCache>(options, std::vector{target()});
  }

  void optimise(passes::Rewriter& rewriter) const override {
    make_convolutions_products(rewriter, shared_.rounding);
    fuse_rows(rewriter);
    fuse_attention(rewriter, shared_.rounding);
    rewriter.apply({{"round a product's input", round_input}, {"decompose what has no kernel", decompose}});
    for (const auto pass : {passes::simplify, passes::hoist_invariants, passes::fuse_maps}) {
      sweep(rewriter.graph());
      pass(rewriter);
    }
    sweep(rewriter.graph());
    fuse_layers(rewriter, shared_.rounding);
    fuse_lookups(rewriter);
    join_appends(rewriter);
  }

  Program emit(Graph& graph) override {
    CudaBackend backend(shared_, graph);
    Program program = emit_program(graph, backend);
    backend.load_kernels();
    return program;
  }

  bool needs_host(const Node& node) const override {
    NoRegisters none;
    return node.regions.empty() && node.as<Require>() == nullptr && !has_kernel(node) &&
           !lower_builtin(node, none);
  }

  std::string target() const override {
    return fmt::format("{} (sm_{})", shared_.gpu.name(), shared_.gpu.architecture());
  }

 private:
  Shared shared_;
};

std::unique_ptr<Accelerator> open(const SessionOptions& options) {
  return std::make_unique<CudaAccelerator>(options);
}

}  // namespace
}  // namespace unbent::cuda

extern "C" const unbent::AcceleratorModule unbent_cuda_module{UNBENT_VERSION,
                                                              unbent::cuda::Gpu::count,
                                                              unbent::cuda::open,
                                                              unbent::cuda::Gpu::expect_usable,
                                                              unbent::cuda::zeros_on,
                                                              unbent::cuda::copy_tensor,
                                                              unbent::cuda::use_on_stream,
                                                              unbent::cuda::wait_for_stream};
