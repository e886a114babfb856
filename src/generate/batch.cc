#include "generate/batch.h"

#include <unbent/device.h>

#include "base/allowance.h"
#include "base/check.h"
#include "base/elements.h"
#include "ops/strided.h"

namespace unbent::generation {
namespace {

using Kind = CachePort::Kind;

const Tensor& tensor_of(const Datum& output, const std::string& name) {
  const auto* tensor = std::get_if<Tensor>(&output);
  if (tensor == nullptr) fail("output '{}': expected a tensor", name);
  return *tensor;
}

void copy_cache(const CachePort& cache, const Tensor& to, const Tensor& from) {
  if (to.dtype() != from.dtype() || to.shape() != from.shape()) {
    fail("output '{}': expected {}{} for the cache, found {}{}", cache.present, to.dtype(),
         to_string(to.shape()), from.dtype(), to_string(from.shape()));
  }
  copy_tensor(from, to);
}

/// With axes of the declared sizes in front, where the input has more: a position for each axis of an image.
Tensor as_declared(const ValueInfo& declared, Shape shape, std::span<const int64_t> elements) {
  const DType dtype = *declared.dtype;
  const auto is_too_large = [&](int64_t element) { return wrap_to(dtype, element) != element; };
  if (const auto large = is_integer(dtype) ? std::ranges::find_if(elements, is_too_large) : elements.end();
      large != elements.end())
    fail("input '{}': expected elements that {} holds, found {}", declared.name, dtype, *large);
  Tensor tensor = from_integers(dtype, shape, elements);
  if (!declared.shape || declared.shape->size() <= shape.size()) return tensor;
  Shape whole = shape;
  for (size_t axis = declared.shape->size() - shape.size(); axis-- > 0;) {
    const auto* size = std::get_if<int64_t>(&(*declared.shape)[axis]);
    whole.insert(whole.begin(), size != nullptr ? *size : 1);
    shape.insert(shape.begin(), 1);
  }
  return ops::expanded(tensor.reshaped(std::move(shape)), whole);
}

}  // namespace

Batch::Batch(const Setup& setup, std::span<const Member> members, int64_t more, size_t memory_limit)
    : setup_(setup), ports_(setup.decoder->ports), inputs_(setup.common) {
  for (const auto& [sequence, source] : members) {
    sequences_.push_back(sequence);
    lengths_.push_back(source != nullptr ? source->length_of(sequence) : 0);
  }
  // Odd, lest the heads of a cache all fall on the same cache sets.
  capacity_ = (width() + more) | 1;

  for (const auto& [name, all] : setup.by_row) {
    std::vector<Tensor> own;
    own.reserve(sequences_.size());
    for (const int64_t sequence : sequences_) own.push_back(ops::sliced(all, 0, sequence, 1));
    inputs_[name] = rows() == all.shape()[0] ? all : ops::concatenated(own, 0);
  }

  size_t held = 0;
  for (size_t index = 0; index < ports_.caches.size(); ++index) {
    const CachePort& cache = ports_.caches[index];
    const Shape shape = shape_for(index, members.front());
    const size_t bytes = checked_count(shape) * size_of(*cache.past.dtype);
    if (bytes > memory_limit - held) fail_past_memory_limit(bytes, held, memory_limit);
    held += bytes;
    poll_cancellation();
    // Masked positions are read too, and must not be NaN.
    caches_.push_back(zeros_on(setup.decoder->later->device(), *cache.past.dtype, shape));
    for (int64_t row = 0; row < rows() && width() > 0; ++row) {
      const auto& [sequence, source] = members[row];
      copy_cache(cache, part(index, row), source->part(index, source->row_of(sequence)));
    }
  }
}

void Batch::clear() {
  std::ranges::fill(lengths_, 0);
  for (size_t index = 0; index < caches_.size(); ++index) {
    if (!ports_.caches[index].has_buffer())
      caches_[index] = Tensor::zeros(caches_[index].dtype(), shape_for(index, {}));
  }
}

int64_t Batch::row_of(int64_t sequence) const {
  return std::ranges::lower_bound(sequences_, sequence) - sequences_.begin();
}

Shape Batch::shape_for(size_t index, const Member& first) const {
  const CachePort& cache = ports_.caches[index];
  Shape shape = width() > 0 ? first.source->caches_[index].shape() : setup_.blanks[index];
  if (cache.batch_axis != CachePort::kNoAxis) shape[cache.batch_axis] = rows();
  if (cache.has_buffer() && cache.blank[cache.length_axis] == 0) shape[cache.length_axis] = capacity_;
  return shape;
}

Tensor Batch::part(size_t index, int64_t row) const {
  const CachePort& cache = ports_.caches[index];
  Tensor own = cache.batch_axis == CachePort::kNoAxis ? caches_[index]
                                                      : ops::sliced(caches_[index], cache.batch_axis, row, 1);
  if (!cache.has_buffer()) return own;
  const int64_t start = cache.kind == Kind::Appended ? width() - lengths_[row] : 0;
  return ops::sliced(own, cache.length_axis, start, lengths_[row]);
}

Tensor Batch::as_seen(size_t index, int64_t length) const {
  const CachePort& cache = ports_.caches[index];
  return cache.kind == Kind::Appended ? ops::sliced(caches_[index], cache.length_axis, 0, length)
                                      : caches_[index];
}

Tensor Batch::make_input(Role role, const ValueInfo& declared, std::span<const int64_t> tokens) const {
  const int64_t count = std::ssize(tokens) / rows();
  const auto scalar = [&](int64_t value) { return as_declared(declared, {}, {&value, 1}); };
  std::vector<int64_t> elements;
  switch (role) {
    case Role::Tokens:
      return as_declared(declared, {rows(), count}, tokens);
    case Role::Mask:
      for (const int64_t length : lengths_) {
        elements.insert(elements.end(), width() - length, 0);
        elements.insert(elements.end(), length + count, 1);
      }
      return as_declared(declared, {rows(), width() + count}, elements);
    case Role::Positions:
      for (const int64_t length : lengths_) {
        for (int64_t i = 0; i < count; ++i) elements.push_back(length + i);
      }
      return as_declared(declared, {rows(), count}, elements);
    case Role::CachePositions:
      for (int64_t i = 0; i < count; ++i) elements.push_back(width() + i);
      return as_declared(declared, {count}, elements);
    case Role::PastLength:
      return scalar(width());
    case Role::LogitsToKeep:
      return scalar(1);
    case Role::UsesCache:
      return scalar(width() > 0 ? 1 : 0);
  }
  return {};
}

void Batch::update_feed(const Step& step, std::span<const int64_t> tokens) {
  if (fed_ != &step) {
    feed_ = inputs_;
    std::erase_if(feed_, [&](const auto& entry) { return !step.takes(entry.first); });
  }
  const auto give = [&](const std::string& name, const auto& make) {
    if (const auto place = feed_.find(name); place != feed_.end()) {
      place->second = make();
    } else if (step.takes(name)) {
      feed_[name] = make();
    }
  };
  for (size_t role = 0; role < kRoles; ++role) {
    if (const std::optional<ValueInfo>& input = ports_.roles[role])
      give(input->name, [&] { return make_input(static_cast<Role>(role), *input, tokens); });
  }
  for (size_t index = 0; index < caches_.size(); ++index) {
    const CachePort& cache = ports_.caches[index];
    if (fed_ != &step || cache.kind != Kind::Shared)
      give(cache.past.name, [&] { return as_seen(index, width()); });
  }
  fed_ = &step;
}

Tensor Batch::take(std::span<const int64_t> tokens, RunControl& control) {
  const Decoder& decoder = *setup_.decoder;
  const int64_t count = std::ssize(tokens) / rows();
  UNBENT_CHECK(has_room(count));
  const int64_t length = width() + count;
  const bool is_first = width() == 0 && decoder.first;
  Step& step = is_first ? *decoder.first : *decoder.later;

  // The caches that come out, after the logits. Each present starts where its past does, so that a run writes
  // only the new positions.
  std::vector<size_t> given;
  std::vector<Tensor> grown(caches_.size());
  std::vector<const Tensor*> buffers{nullptr};
  for (size_t index = 0; index < caches_.size(); ++index) {
    const CachePort& cache = ports_.caches[index];
    if (cache.kind == Kind::Encoder && !is_first) continue;
    given.push_back(index);
    buffers.push_back(nullptr);
    if (!cache.has_buffer()) continue;
    if (const int64_t most = caches_[index].shape()[cache.length_axis]; length > most)
      fail("input '{}': the cache holds {} positions, and {} are needed", cache.past.name, most, length);
    if (cache.kind == Kind::Shared) buffers.back() = &caches_[index];
    // On the host, a run takes a strided buffer only as the continuation of an input.
    if (cache.kind != Kind::Shared && (width() > 0 || !caches_[index].on_host()))
      buffers.back() = &(grown[index] = as_seen(index, length));
  }
  update_feed(step, tokens);
  const std::vector<Datum> outputs = step.run(feed_, buffers, control);

  const Tensor& logits = tensor_of(outputs[0], ports_.logits);
  if (!logits.on_host()) fail("output '{}': expected a tensor on the host", ports_.logits);
  if (logits.shape()[0] != rows() || logits.count() == 0) {
    fail("output '{}': expected logits for {} sequences, found {} for the last position", ports_.logits,
         rows(), to_string(logits.shape()));
  }
  // Until the lengths grow, what is written after them is no part of the cache.
  for (size_t i = 0; i < given.size(); ++i) {
    const CachePort& cache = ports_.caches[given[i]];
    const Tensor& past = caches_[given[i]];
    const Tensor& present = tensor_of(outputs[1 + i], cache.present);
    if (cache.has_buffer()) {
      const bool is_there = buffers[1 + i] != nullptr && present.data() == past.data() &&
                            present.shape() == buffers[1 + i]->shape();
      if (!is_there) copy_cache(cache, as_seen(given[i], length), present);
    } else if (present.rank() != past.rank() || present.dtype() != past.dtype() ||
               (cache.batch_axis != CachePort::kNoAxis && present.shape()[cache.batch_axis] != rows())) {
      fail("output '{}': expected a next value for '{}' of {} sequences, found {}{}", cache.present,
           cache.past.name, rows(), present.dtype(), to_string(present.shape()));
    }
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const CachePort& cache = ports_.caches[given[i]];
    if (cache.has_buffer()) continue;
    const Tensor& present = std::get<Tensor>(outputs[1 + i]);
    Tensor& kept = caches_[given[i]] = present;
    // Every later step reads an encoder's cache.
    if (cache.kind == Kind::Encoder && step.device() != kHost)
      copy_tensor(present, kept = zeros_on(step.device(), present.dtype(), present.shape()));
  }
  for (int64_t& each : lengths_) each += caches_.empty() ? 0 : count;
  return logits;
}

}  // namespace unbent::generation
