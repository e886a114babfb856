#include "ops/masks.h"
#include "backends/cpu/arrays.h"
#include "backends/cpu/lowering.h"
#include "base/memory.h"
#include "kernels/cpu/move/copy.h"
#include "kernels/cpu/move/gather.h"
#include "kernels/cpu/move/mask.h"
#include "kernels/cpu/move/scatter.h"
#include "ops/movement.h"

namespace unbent::cpu {
namespace {

/// A mask over the leading axes of some data, repeated along the others.
class SpreadMask {
 public:
  SpreadMask(const View& mask, const View& data) : mask_(mask), data_(data) {
    std::copy(mask.strides().begin(), mask.strides().end(), strides_);
  }

  /// If not, its coordinates may still be in range, so they have to be listed.
  bool fits() const { return std::equal(mask_.shape().begin(), mask_.shape().end(), data_.shape().begin()); }
  kernels::Strided view() const {
    return {mask_.data, DType::Bool, data_.shape(), {strides_, data_.shape().size()}};
  }

 private:
  const View& mask_;
  const View& data_;
  int64_t strides_[kMaxRank] = {};
};

/// The coordinates of the true elements of a mask, as [count, rank].
class Coordinates {
 public:
  Coordinates(const View& mask, int64_t count)
      : shape_{count, mask.rank()}, strides_{1, count}, memory_(checked_count(shape_) * sizeof(int64_t)) {
    kernels::non_zero(strided(mask), count, memory_.as<int64_t>());
  }

  kernels::Strided view() const { return {memory_.as<void>(), DType::I64, shape_, strides_}; }

 private:
  int64_t shape_[2];
  int64_t strides_[2];
  Scratch memory_;
};

void run_masked_scatter(Call& call) {
  const View& data = call.input(0);
  const View& mask = call.input(1);
  const View& updates = call.input(2);
  UNBENT_CHECK(kernels::count_true(strided(mask)) == updates.dim(0));
  if (const SpreadMask spread(mask, data); spread.fits()) {
    return kernels::masked_scatter(strided(data), spread.view(), updates.data, call.output().data,
                                   call.pool());
  }
  kernels::copy(strided(data), strided(call.output()), call.pool());
  kernels::scatter_nd(strided(call.output()), Coordinates(mask, updates.dim(0)).view(), strided(updates),
                      kernels::Combine::Replace, call.pool());
}

void run_masked_select(Call& call) {
  const View& data = call.input(0);
  const View& mask = call.input(1);
  const View& out = call.output();
  UNBENT_CHECK(kernels::count_true(strided(mask)) == out.dim(0));
  if (const SpreadMask spread(mask, data); spread.fits()) {
    return kernels::masked_select(strided(data), spread.view(), out.data, call.pool());
  }
  kernels::gather_nd(strided(data), Coordinates(mask, out.dim(0)).view(), 0, out.data, call.pool());
}

std::optional<Lowered> lower_non_zero(const Node& node, Lowering& /*with*/) {
  // With no user, only the count is wanted: it is read from the shape.
  const auto run = [lists = !node.output()->users.empty()](Call& call) {
    const kernels::Strided mask = strided(call.input(0));
    const int64_t shape[] = {mask.rank(), kernels::count_true(mask)};
    if (lists) {
      kernels::non_zero(mask, shape[1], call.allocate(0, shape).as<int64_t>());
    } else {
      call.output().set_dense_layout(shape);
    }
  };
  return lowered_as(node, run, Placement::Own);
}

std::optional<Lowered> lower_masked_scatter(const Node& node, Lowering& /*with*/) {
  Lowered lowered = lowered_as(node, &run_masked_scatter);
  lowered.inputs[2].layout = Layout::Dense;
  return lowered;
}

std::optional<Lowered> lower_masked_select(const Node& node, Lowering& /*with*/) {
  return lowered_as(node, &run_masked_select);
}

const Lowers<ops::NonZero> kNonZeroLowering(lower_non_zero);
const Lowers<ops::MaskedScatter> kMaskedScatterLowering(lower_masked_scatter);
const Lowers<ops::MaskedSelect> kMaskedSelectLowering(lower_masked_select);

}  // namespace
}  // namespace unbent::cpu
