#include "backends/cpu/cpu_backend.h"

#include "backends/cpu/arrange_tables.h"
#include "backends/cpu/caches.h"
#include "backends/cpu/epilogue.h"
#include "backends/cpu/joined_reductions.h"
#include "backends/cpu/lowering.h"
#include "backends/cpu/mosaics.h"
#include "backends/cpu/planes.h"
#include "backends/cpu/resize.h"
#include "backends/cpu/rotary.h"
#include "backends/cpu/row_chain.h"
#include "backends/cpu/slab_chain.h"
#include "backends/cpu/tuner.h"
#include "ir/core_ops.h"
#include "kernels/cpu/map/booleans.h"
#include "kernels/cpu/move/copy.h"
#include "kernels/cpu/target.h"
#include "passes/padding/padding.h"

namespace unbent::cpu {
namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : pool_(ThreadPool::open(threads)) {}

  std::shared_ptr<std::byte> allocate(size_t bytes) const override { return unbent::allocate(bytes); }

  void copy(const View& from, const View& to) const override {
    constexpr size_t kWorthThreads = 1 << 17;
    if (from.is_dense() && to.is_dense() && from.bytes() < kWorthThreads) {
      std::memcpy(to.data, from.data, from.bytes());
      return;
    }
    const auto size = static_cast<int64_t>(size_of(from.dtype()));
    kernels::CopyPlan(size, from.shape(), from.strides(), to.strides()).run(from.data, to.data, *pool_);
  }

  ThreadPool& pool() const override { return *pool_; }

 private:
  std::shared_ptr<ThreadPool> pool_;
};

}  // namespace

CpuBackend::CpuBackend(SessionOptions options) : options_(std::move(options)) {
  kernels::active_target();  // a wrong $UNBENT_CPU_TARGET is refused at load
  device_ = std::make_shared<CpuDevice>(options_.threads);
  tuner_ = Tuner::open(options_);
}

void CpuBackend::optimise(passes::Rewriter& rewriter) {
  arrange_tables(rewriter);
  passes::pack_rows(rewriter);
  find_caches(rewriter);
  join_resizes(rewriter);
  join_mosaics(rewriter);
  join_rotaries(rewriter);
  fuse_conversions(rewriter);
  isolate_windows(rewriter);
  find_slab_chains(rewriter);
  find_row_chains(rewriter);
  join_reductions(rewriter);
  chain_leftover_slabs(rewriter);
}

void CpuBackend::make_booleans_plain(Tensor& tensor) const {
  if (tensor.dtype() != DType::Bool || !tensor.on_host()) return;
  if (!tensor.is_dense()) tensor = tensor.dense();
  if (kernels::are_plain_booleans({tensor.data<uint8_t>(), tensor.bytes()}, device_->pool())) return;
  tensor = tensor.clone();
  for (uint8_t& byte : std::span(tensor.data<uint8_t>(), tensor.bytes())) byte = byte != 0 ? 1 : 0;
}

const Value* CpuBackend::grown_from(const Value* output) const { return past_of(output); }

std::string_view CpuBackend::target() { return name_of(kernels::active_target()); }

Lowered CpuBackend::lower(const Node& node, ScalarSource& sizes) {
  Lowering with{sizes, weights_, device_->pool(), options_, tuner_};
  const auto* group = node.as<Group>();
  if (group == nullptr) return cpu::lower(node, with);
  return group->label == kSlabChain ? lower_slab_chain(node, with) : lower_row_chain(node, with);
}

}  // namespace unbent::cpu
