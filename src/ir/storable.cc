#include "ir/storable.h"

#include <map>

namespace unbent {
namespace {

/// Filled before `main`, and never destroyed: other threads may still be loading models at exit.
auto& makers() {
  static auto& all = *new std::map<std::string_view, std::function<std::shared_ptr<Op>()>>;
  return all;
}

}  // namespace

void Storable::add(std::string_view name, Maker make) {
  UNBENT_CHECK(makers().emplace(name, std::move(make)).second);
}

std::shared_ptr<Op> Storable::blank(std::string_view name) {
  const auto found = makers().find(name);
  return found != makers().end() ? found->second() : nullptr;
}

}  // namespace unbent
