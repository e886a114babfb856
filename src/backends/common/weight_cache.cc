#include "backends/common/weight_cache.h"

#include <bit>

#include "base/cancellation.h"
#include "base/check.h"
#include "base/memory.h"
#include "base/platform/fork.h"
#include "base/platform/mapped_file.h"
#include "base/shape.h"

namespace unbent {
namespace {

bool is_aligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data()) % size_of(tensor.dtype()) == 0;
}

/// The same view of a copy, at `to`, of the bytes that the tensor lies within.
Tensor relocate(const Tensor& tensor, std::byte* to, std::shared_ptr<const void> owner) {
  // A piece at a time, so that a large table is never resident twice.
  constexpr size_t kPiece = size_t{4} << 20;
  const std::span<const std::byte> extent = extent_of(tensor);
  for (size_t done = 0; done < extent.size(); done += kPiece) {
    poll_cancellation();
    const std::span<const std::byte> piece = extent.subspan(done, std::min(kPiece, extent.size() - done));
    std::memcpy(to + done, piece.data(), piece.size());
    release_pages(Tensor::view(DType::U8, {std::ssize(piece)}, piece.data(), {}, tensor.owner()));
  }
  return Tensor::view(tensor.dtype(), tensor.shape(), to + (tensor.data() - extent.data()), tensor.strides(),
                      std::move(owner));
}

}  // namespace

std::string WeightCache::fingerprint(const Tensor& constant) {
  // A mapping lasts as long as the session, so a place in it identifies what lies there.
  const std::span<const std::byte> extent = extent_of(constant);
  const Digest digest = is_mapped(constant) ? Digest{reinterpret_cast<uintptr_t>(constant.data()), 0}
                                            : digest_of(extent.data(), extent.size());
  return fmt::format("{}{}{}{:x}.{:x}", constant.dtype(), to_string(constant.shape()),
                     to_string(constant.strides()), digest.low, digest.high);
}

WeightCache::Entry WeightCache::remember(const Tensor& constant, std::string_view recipe,
                                         FunctionRef<Entry()> make) {
  const Digest key = digest_of(fingerprint(constant).append(recipe));
  if (const BriefLock lock; Entry entry = entries_[key].lock()) return entry;
  poll_cancellation();
  Entry entry = make();
  release_pages(constant);
  const BriefLock lock;
  entries_[key] = entry;
  if (std::has_single_bit(entries_.size()))
    std::erase_if(entries_, [](const auto& each) { return each.second.expired(); });
  return entry;
}

WeightCache::Entry WeightCache::find_or_make(const Tensor& constant, std::string_view recipe,
                                             FunctionRef<Entry(const Tensor&)> make) {
  return remember(constant, recipe, [&] {
    if (is_aligned(constant) || constant.count() == 0) return make(constant);
    const size_t bytes = extent_of(constant).size();
    if (bytes > constant.bytes()) return make(constant.clone());
    // Scratch stays with the thread, so it must not grow to the largest weight.
    constexpr size_t kLargestInScratch = size_t{4} << 20;
    if (bytes > kLargestInScratch) return make(relocate(constant, allocate(bytes).get(), nullptr));
    const Scratch room(bytes);
    return make(relocate(constant, room.as<std::byte>(), nullptr));
  });
}

Tensor WeightCache::resident(const Tensor& constant) {
  constexpr size_t kSmallestShared = 4096;
  const size_t bytes = extent_of(constant).size();
  if (constant.dtype() == DType::String || constant.bytes() < kSmallestShared) return constant.clone();
  // A run reads few rows of an embedding table, so a copy would be most of the model's memory.
  constexpr size_t kSmallestLeftMapped = size_t{16} << 20;
  if (bytes >= kSmallestLeftMapped && allows_direct_reads(constant) && is_aligned(constant) &&
      constant.is_dense())
    return constant;
  const auto held = std::static_pointer_cast<const Tensor>(remember(constant, "resident", [&]() -> Entry {
    if (bytes >= constant.bytes() && !constant.is_dense()) return std::make_shared<Tensor>(constant.clone());
    if (is_aligned(constant) && !is_mapped(constant) && constant.owner())
      return std::make_shared<Tensor>(constant);
    const std::shared_ptr<std::byte> memory = allocate(bytes);
    return std::make_shared<Tensor>(relocate(constant, memory.get(), memory));
  }));
  return Tensor::view(held->dtype(), held->shape(), held->data(), held->strides(), held);
}

}  // namespace unbent
