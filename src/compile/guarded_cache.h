#pragma once

#include <mutex>

#include "base/platform/fork.h"
#include "compile/guards.h"

namespace unbent {

/// What a session has compiled, each for a key and for the inputs that its guards admit. Past its capacity it
/// drops the oldest. Safe to share between threads, and to use on both sides of a fork.
template <class T, class Key = std::monostate>
class GuardedCache {
 public:
  struct Guarded {
    Guards guards;
    std::shared_ptr<T> value;
  };

  explicit GuardedCache(size_t capacity) : capacity_(capacity) {}

  /// One thread at a time calls `make`, and the others wait only if they too find nothing.
  std::shared_ptr<T> find_or_make(const Key& key, std::span<const Datum> inputs,
                                  FunctionRef<Guarded()> make) {
    if (std::shared_ptr<T> found = find(key, inputs)) return found;
    const std::scoped_lock lock(making_);
    if (std::shared_ptr<T> found = find(key, inputs)) return found;
    return add(key, make());
  }

  /// Outside `find_or_make`, only while no other thread uses the cache.
  std::shared_ptr<T> add(const Key& key, Guarded made) {
    // Held here, so that what is dropped is not destroyed under the lock.
    const std::shared_ptr<const Entries> before = entries();
    auto after =
        std::make_shared<Entries>(before->begin() + (before->size() < capacity_ ? 0 : 1), before->end());
    std::shared_ptr<T> value = made.value;
    after->push_back(std::make_shared<const Entry>(key, std::move(made)));
    const BriefLock lock;
    entries_ = std::move(after);
    return value;
  }

  /// Oldest first.
  std::vector<std::shared_ptr<T>> values() const {
    const std::shared_ptr<const Entries> all = entries();
    std::vector<std::shared_ptr<T>> values;
    for (const std::shared_ptr<const Entry>& entry : *all) values.push_back(entry->second.value);
    return values;
  }

 private:
  using Entry = std::pair<Key, Guarded>;
  using Entries = std::vector<std::shared_ptr<const Entry>>;

  std::shared_ptr<const Entries> entries() const {
    const BriefLock lock;
    return entries_;
  }

  std::shared_ptr<T> find(const Key& key, std::span<const Datum> inputs) const {
    const std::shared_ptr<const Entries> all = entries();
    for (const std::shared_ptr<const Entry>& entry : *all) {
      if (entry->first == key && entry->second.guards.hold_for(inputs)) return entry->second.value;
    }
    return nullptr;
  }

  size_t capacity_;
  WorkMutex making_;
  /// Replaced, never changed.
  std::shared_ptr<const Entries> entries_ = std::make_shared<Entries>();
};

}  // namespace unbent
