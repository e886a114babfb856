#include "ir/core_ops.h"

#include <algorithm>

#include "base/shape.h"
#include "ir/storable.h"

namespace unbent {

Facts Require::infer(Inference& in) const {
  UNBENT_CHECK(in.size() == 0);
  return {};
}

std::vector<Datum> Require::evaluate(const Evaluation& call) const {
  if (call.size(check.condition) != 0) return {};
  throw Error(explain(check, [&](const Dim& size) { return std::to_string(call.size(size)); }));
}

bool holds_stated_check(const Region* region) {
  for (const Node* node = region->first; node != nullptr; node = node->next) {
    const auto* require = node->as<Require>();
    if ((require != nullptr && require->is_stated) || std::ranges::any_of(node->regions, holds_stated_check))
      return true;
  }
  return false;
}

bool has_effect(const Node& node) {
  return node.op->has_effect() || std::ranges::any_of(node.regions, holds_stated_check);
}

Facts SizeTensor::infer(Inference& in) const {
  UNBENT_CHECK(in.size() == 0 && can_have_contents(dtype, shape) && product(shape) == std::ssize(contents));
  return {{.dtype = dtype, .shape = shape, .contents = contents}};
}

std::vector<Datum> SizeTensor::evaluate(const Evaluation& call) const {
  const Tensor result = call.allocate();
  for (size_t i = 0; i < contents.size(); ++i) {
    const int64_t value = call.size(contents[i]);
    if (dtype == DType::I64) result.data<int64_t>()[i] = value;
    if (dtype == DType::I32) result.data<int32_t>()[i] = static_cast<int32_t>(value);
    if (dtype == DType::Bool) result.data<bool>()[i] = value != 0;
  }
  return {result};
}

Facts ReadSizes::infer(Inference& in) const {
  UNBENT_CHECK(in.size() == 1);
  const Fact& source = in[0];
  if (source.elements || !can_have_contents(source.dtype, source.shape)) {
    fail("expected at most {} sizes of int64, int32 or bool, found {}", kMaxContents, to_string(source));
  }
  const Bounds bounds = source.dtype == DType::Bool  ? Bounds{0, 1}
                        : source.dtype == DType::I32 ? Bounds{INT32_MIN, INT32_MAX}
                                                     : Bounds{};
  Dims contents(product(source.shape).value());
  for (Dim& element : contents) element = in.fresh(bounds);
  return {{.dtype = source.dtype, .shape = source.shape, .contents = std::move(contents)}};
}

Facts If::infer(Inference& /*in*/) const { throw InternalError("an If takes its facts from its regions"); }

Facts Group::infer(Inference& /*in*/) const {
  throw InternalError("a Group takes its facts from its region");
}

Facts Loop::infer(Inference& /*in*/) const { throw InternalError("a Loop takes its facts from its body"); }

const Storable kStorable{Require({}), SizeTensor(DType::I64, {}, {}), ReadSizes()};

}  // namespace unbent
