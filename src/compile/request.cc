#include "compile/request.h"

#include <unbent/device.h>

#include <algorithm>
#include <numeric>

#include "base/check.h"
#include "base/platform/mapped_file.h"
#include "base/shape.h"
#include "compile/feed.h"

namespace unbent {
namespace {

Tensor clone_of(const Tensor& tensor, uintptr_t stream) {
  if (tensor.on_host()) return tensor.clone();
  Tensor copy = zeros_on(tensor.device(), tensor.dtype(), tensor.shape(), stream);
  copy_tensor(tensor, copy, stream);
  return copy;
}

Datum deep_copy(Datum datum, uintptr_t stream) {
  if (auto* tensor = std::get_if<Tensor>(&datum)) *tensor = clone_of(*tensor, stream);
  if (auto* sequence = std::get_if<Sequence>(&datum)) {
    for (Tensor& element : *sequence) element = clone_of(element, stream);
  }
  return datum;
}

using Extent = std::span<const std::byte>;

bool overlap(Extent first, Extent second) {
  const std::less<> precedes;
  return precedes(first.data(), second.data() + second.size()) &&
         precedes(second.data(), first.data() + first.size());
}

/// Whether it is the start of a dense tensor that is longer along some axes.
bool has_room_to_grow(const Tensor& tensor) {
  int64_t least = 1;
  for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
    if (tensor.shape()[axis] == 1) continue;
    const int64_t stride = tensor.strides()[axis];
    if (stride < least || (axis == tensor.rank() - 1 && stride != 1) ||
        __builtin_mul_overflow(stride, tensor.shape()[axis], &least))
      return false;
  }
  return true;
}

void expect_dense(const std::string& name, const Tensor& buffer, std::span<const Datum> inputs) {
  const auto is_continued = [&](const Datum& input) {
    const auto* past = std::get_if<Tensor>(&input);
    return past != nullptr && past->data() == buffer.data() && past->strides() == buffer.strides();
  };
  if (buffer.is_dense()) return;
  if (has_room_to_grow(buffer) && (!buffer.on_host() || std::ranges::any_of(inputs, is_continued))) return;
  fail("output '{}': expected a dense buffer, found the strides {} for the shape {}", name,
       to_string(buffer.strides()), to_string(buffer.shape()));
}

void expect_writable(const std::string& name, const Tensor& buffer, int device) {
  if (!buffer.on_host() && buffer.device() != device) {
    fail("output '{}': expected a buffer on the host{}, found one on cuda:{}", name,
         device == kHost ? "" : fmt::format(" or on cuda:{}", device), buffer.device());
  }
  if (buffer.dtype() == DType::String) fail("output '{}': a buffer cannot take strings", name);
  if (buffer.count() > 0 && buffer.data() == nullptr) fail("output '{}': the buffer's data is null", name);
}

void expect_like(const std::string& name, const Tensor& buffer, const Datum& output) {
  const auto* value = std::get_if<Tensor>(&output);
  if (value == nullptr) fail("output '{}': a buffer can take only a tensor", name);
  if (value->dtype() != buffer.dtype() || value->shape() != buffer.shape()) {
    fail("output '{}': the buffer is {}{}, the value {}{}", name, buffer.dtype(), to_string(buffer.shape()),
         value->dtype(), to_string(value->shape()));
  }
}

void fill(const Tensor& buffer, const Tensor& value, uintptr_t stream) {
  if (!buffer.on_host() || !value.on_host() || !buffer.is_dense()) return copy_tensor(value, buffer, stream);
  std::copy_n(value.data(), value.bytes(), buffer.data());
}

}  // namespace

OutputRequest::OutputRequest(const std::vector<ValueInfo>& outputs, const std::vector<std::string>& names,
                             const Buffers& buffers, int device)
    : buffers_(buffers) {
  if (names.empty() && buffers.empty()) return;
  std::vector<size_t> positions = find_outputs(outputs, names);
  if (names.empty()) {
    positions.resize(outputs.size());
    std::iota(positions.begin(), positions.end(), 0);
  }
  subset_ = positions;
  std::ranges::sort(subset_);
  subset_.erase(std::ranges::unique(subset_).begin(), subset_.end());
  wanted_.reserve(positions.size());
  for (const size_t position : positions) {
    const auto buffer = buffers.find(outputs[position].name);
    const size_t place = std::ranges::lower_bound(subset_, position) - subset_.begin();
    wanted_.push_back({&outputs[position].name, place, buffer != buffers.end() ? &buffer->second : nullptr});
  }
  for (const auto& [name, buffer] : buffers) {
    if (std::ranges::count(wanted_, &buffer, &Wanted::buffer) == 0)
      fail("there is a buffer for '{}', which is not among the outputs asked for", name);
    expect_writable(name, buffer, device);
  }
  computed_count_ = subset_.size();
  if (computed_count_ == outputs.size()) subset_.clear();
}

std::vector<const Tensor*> OutputRequest::direct_buffers(std::span<const Datum> inputs) const {
  if (buffers_.empty()) return {};
  std::vector<Extent> extents;
  for (const Datum& input : inputs) {
    if (const auto* tensor = std::get_if<Tensor>(&input)) extents.push_back(extent_of(*tensor));
    if (const auto* sequence = std::get_if<Sequence>(&input))
      std::ranges::transform(*sequence, std::back_inserter(extents), extent_of);
  }
  for (const auto& [name, buffer] : buffers_) {
    expect_dense(name, buffer, inputs);
    extents.push_back(extent_of(buffer));
  }
  std::vector<const Tensor*> direct(computed_count_);
  for (const Wanted& output : wanted_) {
    const Tensor* buffer = output.buffer;
    if (buffer == nullptr || reinterpret_cast<uintptr_t>(buffer->data()) % size_of(buffer->dtype()) != 0)
      continue;
    // It meets itself, and may meet one input that starts where it does.
    int64_t starting = 0;
    int64_t allowed = 1;
    for (const Datum& input : inputs) {
      const auto* tensor = std::get_if<Tensor>(&input);
      if (tensor == nullptr || tensor->data() != buffer->data()) continue;
      ++starting;
      allowed += tensor->count() > 0 ? 1 : 0;
    }
    const auto meets = [own = extent_of(*buffer)](Extent other) { return overlap(own, other); };
    if (starting <= 1 && std::ranges::count_if(extents, meets) <= allowed) direct[output.place] = buffer;
  }
  return direct;
}

std::vector<Datum> OutputRequest::answer(std::vector<Datum> computed, uintptr_t stream) const {
  if (wanted_.empty()) return computed;
  // All are checked first: a buffer that is also an input must survive a run that fails.
  std::vector<int> askings(computed.size());
  for (const auto& [name, place, buffer] : wanted_) {
    if (buffer != nullptr) expect_like(*name, *buffer, computed[place]);
    ++askings[place];
  }
  std::vector<Datum> results;
  results.reserve(wanted_.size());
  for (const auto& [name, place, buffer] : wanted_) {
    if (buffer == nullptr) {
      results.push_back(--askings[place] > 0 ? deep_copy(computed[place], stream)
                                             : std::move(computed[place]));
      continue;
    }
    const Tensor& value = std::get<Tensor>(computed[place]);
    if (value.data() != buffer->data()) fill(*buffer, value, stream);
    results.emplace_back(*buffer);
  }
  return results;
}

}  // namespace unbent
