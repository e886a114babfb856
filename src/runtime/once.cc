// Phase::Once: one context runs it, and the others, of this program or another, take its results.

#include <algorithm>
#include <mutex>

#include "base/platform/mapped_file.h"
#include "runtime/context.h"

namespace unbent {
namespace {

bool has_once_results(const Program& program) {
  const BriefLock lock;
  return (!program.once_scalars || program.once_scalars->tensor) &&
         std::ranges::all_of(program.once_slots,
                             [](const auto& each) { return each.second->tensor.has_value(); });
}

}  // namespace

/// The value, with its strides, in memory that outlives this context and its program.
Tensor Context::detach(const View& view) const {
  const Tensor seen = borrow(view);
  if (!queue_ && view.block != nullptr)
    return Tensor::view(seen.dtype(), seen.shape(), seen.data(), seen.strides(), view.block->memory);
  if (seen.dtype() == DType::String) return seen.clone();
  const std::span<const std::byte> extent = extent_of(seen);
  const std::shared_ptr<std::byte> memory = program_.device->allocate(extent.size());
  if (extent.empty()) return Tensor::view(seen.dtype(), seen.shape(), memory.get(), {}, memory);
  const Shape count{std::ssize(extent) / static_cast<int64_t>(size_of(seen.dtype()))};
  device_.copy(LocalView(Tensor::view(seen.dtype(), count, extent.data())),
               LocalView(Tensor::view(seen.dtype(), count, memory.get())));
  if (queue_) queue_->wait();
  return Tensor::view(seen.dtype(), seen.shape(), memory.get() + (seen.data() - extent.data()),
                      seen.strides(), memory);
}

void Context::publish_once() {
  // All or none: after a failure this context would use the memory of its blocks again.
  std::vector<std::pair<const OnceResult*, Tensor>> made;
  made.reserve(program_.once_slots.size() + 1);
  for (const auto& [slot, result] : program_.once_slots)
    made.emplace_back(result.get(), detach(views_[slot]));
  if (program_.once_scalars)
    made.emplace_back(program_.once_scalars.get(), Tensor::of({std::ssize(scalars_)}, scalars_));
  const BriefLock lock;
  for (auto& [result, tensor] : made) {
    if (!result->tensor) result->tensor = std::move(tensor);
  }
}

void Context::run_once(RunControl& control) {
  if (const std::scoped_lock lock(running_once_); !has_once_results(program_)) {
    execute(Phase::Once, control);
    publish_once();
  }
  if (program_.once_scalars)
    std::copy_n(program_.once_scalars->tensor->data<int64_t>(), scalars_.size(), scalars_.begin());
  for (const auto& [slot, result] : program_.once_slots) {
    // The context that made a result goes on holding its block, which is then never recycled or changed.
    View& view = views_[slot];
    if (view.block == nullptr || view.block->memory != result->tensor->owner())
      blocks_.share(view, LocalView(*result->tensor));
  }
}

}  // namespace unbent
