#include "compile/request.h"

#include <algorithm>
#include <numeric>

#include "base/check.h"
#include "base/platform/mapped_file.h"
#include "base/shape.h"
#include "compile/feed.h"

namespace unbent {
namespace {

Datum deep_copy(Datum datum) {
  if (auto* tensor = std::get_if<Tensor>(&datum)) *tensor = tensor->clone();
  if (auto* sequence = std::get_if<Sequence>(&datum)) {
    for (Tensor& element : *sequence) element = element.clone();
  }
  return datum;
}

bool overlap(const Tensor& a, const Tensor& b) {
  const std::span<const std::byte> first = extent_of(a);
  const std::span<const std::byte> second = extent_of(b);
  const std::less<> precedes;
  return precedes(first.data(), second.data() + second.size()) &&
         precedes(second.data(), first.data() + first.size());
}

bool overlap(const Tensor& buffer, const Datum& input) {
  if (const auto* tensor = std::get_if<Tensor>(&input)) return overlap(buffer, *tensor);
  const auto* sequence = std::get_if<Sequence>(&input);
  return sequence != nullptr &&
         std::ranges::any_of(*sequence, [&](const Tensor& element) { return overlap(buffer, element); });
}

void expect_writable(const std::string& name, const Tensor& buffer) {
  if (!buffer.on_host())
    fail("output '{}': expected a buffer on the host, found one on cuda:{}", name, buffer.device());
  if (buffer.dtype() == DType::String) fail("output '{}': a buffer cannot take strings", name);
  if (buffer.count() == 0) return;
  if (buffer.data() == nullptr) fail("output '{}': the buffer's data is null", name);
  if (!buffer.is_dense()) {
    fail("output '{}': expected a dense buffer, found the strides {} for the shape {}", name,
         to_string(buffer.strides()), to_string(buffer.shape()));
  }
}

void expect_like(const std::string& name, const Tensor& buffer, const Datum& output) {
  const auto* value = std::get_if<Tensor>(&output);
  if (value == nullptr) fail("output '{}': a buffer can take only a tensor", name);
  if (!value->on_host()) fail("output '{}': it cannot both stay on the GPU and go to a buffer", name);
  if (value->dtype() != buffer.dtype() || value->shape() != buffer.shape()) {
    fail("output '{}': the buffer is {}{}, the value {}{}", name, buffer.dtype(), to_string(buffer.shape()),
         value->dtype(), to_string(value->shape()));
  }
}

}  // namespace

OutputRequest::OutputRequest(const std::vector<ValueInfo>& outputs, const std::vector<std::string>& names,
                             const Buffers& buffers)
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
    expect_writable(name, buffer);
  }
  computed_count_ = subset_.size();
  if (computed_count_ == outputs.size()) subset_.clear();
}

std::vector<const Tensor*> OutputRequest::direct_buffers(std::span<const Datum> inputs) const {
  if (buffers_.empty()) return {};
  std::vector<const Tensor*> direct(computed_count_);
  for (const Wanted& output : wanted_) {
    const Tensor* buffer = output.buffer;
    if (buffer == nullptr || reinterpret_cast<uintptr_t>(buffer->data()) % size_of(buffer->dtype()) != 0)
      continue;
    const auto meets_input = [&](const Datum& input) { return overlap(*buffer, input); };
    const auto meets_other = [&](const auto& other) {
      return &other.second != buffer && overlap(*buffer, other.second);
    };
    if (std::ranges::none_of(inputs, meets_input) && std::ranges::none_of(buffers_, meets_other))
      direct[output.place] = buffer;
  }
  return direct;
}

std::vector<Datum> OutputRequest::answer(std::vector<Datum> computed) const {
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
      results.push_back(--askings[place] > 0 ? deep_copy(computed[place]) : std::move(computed[place]));
      continue;
    }
    const Tensor& value = std::get<Tensor>(computed[place]);
    if (value.data() != buffer->data()) std::copy_n(value.data(), value.bytes(), buffer->data());
    results.emplace_back(*buffer);
  }
  return results;
}

}  // namespace unbent
