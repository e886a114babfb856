#include "ir/fact.h"

namespace unbent {

Elements join(const Elements& a, const Elements& b) {
  using enum Elements::Rank;
  if (a.rank == None || b.rank == None) return a.rank == None ? b : a;
  if (a.rank == Mixed || b.rank == Mixed || a.shape.size() != b.shape.size()) return {Mixed, {}};
  Elements joined = a;
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (a.shape[axis] != b.shape[axis]) joined.shape[axis].reset();
  }
  return joined;
}

bool can_have_contents(DType dtype, const Dims& shape) {
  if (dtype != DType::I64 && dtype != DType::I32 && dtype != DType::Bool) return false;
  int64_t count = 1;
  for (const Dim& size : shape) {
    if (!size.is_constant() || size.value() < 0 || size.value() > kMaxContents) return false;
    count = std::min(count * size.value(), kMaxContents + 1);
  }
  return count <= kMaxContents;
}

std::string to_string(const Fact& fact) {
  if (!fact.elements) return fmt::format("{}{}", fact.dtype, to_string(fact.shape));
  std::string sizes;
  for (const std::optional<Dim>& size : fact.elements->shape) {
    sizes += (sizes.empty() ? "" : ", ") + (size ? to_string(*size) : "?");
  }
  if (fact.elements->rank != Elements::Rank::Known) sizes = "...";
  return fmt::format("sequence of {} {}[{}]", fact.shape[0], fact.dtype, sizes);
}

}  // namespace unbent
