#include "onnx/import/operators/checks.h"

#include <fmt/format.h>

#include "ir/core_ops.h"
#include "onnx/model.h"
#include "ops/build.h"

namespace unbent::onnx {
namespace {

constexpr std::string_view kBeforeMessage = ": ";

/// A number that the vector does not tell is shown as "?".
Check check_of(const Dim& condition, std::string_view text, std::span<const Dim> numbers) {
  constexpr std::string_view kOne = "{}";
  constexpr std::string_view kSeveral = "{...}";
  Check check{condition};
  while (!text.empty()) {
    const bool is_list = text.starts_with(kSeveral);
    if (!is_list && !text.starts_with(kOne)) {
      check.message += text.front();
      text.remove_prefix(1);
      continue;
    }
    text.remove_prefix(is_list ? kSeveral.size() : kOne.size());
    int64_t count = 1;
    if (is_list && !numbers.empty()) {
      count = numbers.front().is_constant() ? numbers.front().value() : -1;
      numbers = numbers.subspan(1);
    }
    if (count < 0 || count > std::ssize(numbers)) {
      check.message += '?';
      numbers = {};
      continue;
    }
    check.message += fmt::format("{}", fmt::join(std::vector(count, kOne), ", "));
    check.sizes.insert(check.sizes.end(), numbers.begin(), numbers.begin() + count);
    numbers = numbers.subspan(count);
  }
  return check;
}

}  // namespace

bool is_check(const SourceNode& gather) {
  return gather.name.starts_with("unbent.check ") &&
         gather.name.find(kBeforeMessage) != std::string_view::npos;
}

void import_check(Context& c) {
  Value* vector = c.input(0);
  if (vector->rank() != 1 || vector->dtype() != DType::I64 || c.input(1)->rank() != 0) {
    fail("a check takes a vector of int64 and one index, found {} and {}", to_string(vector->fact),
         to_string(c.input(1)->fact));
  }
  const Dim passes = equal(c.size(1), 0);
  if (passes != 1) {
    const std::string_view name = c.node().name;
    const Dims elements = can_have_contents(vector->dtype(), vector->shape()) ? c.sizes(vector) : Dims();
    const Check check = check_of(passes, name.substr(name.find(kBeforeMessage) + kBeforeMessage.size()),
                                 std::span(elements).subspan(elements.empty() ? 0 : 1));
    // Not by `require`: one that cannot pass is no fault of the model, as it may lie on a path that is not
    // taken.
    c.b.graph().insert(c.b.position(), std::make_shared<Require>(check, true), {}, {});
  }
  c.set_output(ops::gather(c.b, vector, ops::integer(c.b, DType::I64, 0), 0));
}

}  // namespace unbent::onnx
