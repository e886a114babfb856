#include "onnx/import/operators/checks.h"

#include <fmt/format.h>

#include "base/blanks.h"
#include "ir/core_ops.h"
#include "onnx/model.h"
#include "ops/build.h"
#include "ops/movement.h"

namespace unbent::onnx {
namespace {

/// "unbent" in ASCII.
constexpr int64_t kMark = 0x756e62656e74;
constexpr size_t kFirstNumber = 2;

/// Tools that join or inline models put more before a name.
std::optional<std::string_view> message_in(std::string_view name) {
  constexpr std::string_view kBeforeMessage = ": ";
  const size_t place = name.find(kBeforeMessage, name.find("unbent.check "));
  if (place == std::string_view::npos) return std::nullopt;
  return name.substr(place + kBeforeMessage.size());
}

bool is_marked(const Value* vector) {
  while (!vector->fact.contents && vector->made_by<ops::Concat>() != nullptr)
    vector = vector->producer->inputs[0];
  const Dims start = vector->fact.contents.value_or(Dims());
  return start.size() >= kFirstNumber && start[0] == 0 && start[1] == kMark;
}

/// A number that the vector does not tell is shown as "?".
Check check_of(const Dim& condition, std::string_view text, std::span<const Dim> numbers) {
  constexpr std::string_view kOne = "{}";
  constexpr std::string_view kSeveral = "{...}";
  Check check{condition};
  while (!text.empty()) {
    const bool is_list = text.starts_with(kSeveral);
    if (!is_list && !text.starts_with(kOne)) {
      const size_t taken = text.starts_with("{{") ? 2 : 1;
      check.message += text.substr(0, taken);
      text.remove_prefix(taken);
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

bool is_check(const Context& c) {
  const Value* vector = c.input(0);
  return vector->rank() == 1 && vector->dtype() == DType::I64 && c.input(1)->rank() == 0 &&
         (message_in(c.node().name) || is_marked(vector));
}

void import_check(Context& c) {
  Value* vector = c.input(0);
  const Dim passes = equal(c.size(1), 0);
  if (passes != 1) {
    const std::string unnamed =
        escape_blanks(fmt::format("the input fails the model's own check at node '{}'", c.node().name));
    const Dims elements = can_have_contents(vector->dtype(), vector->shape()) ? c.sizes(vector) : Dims();
    const Check check = check_of(passes, message_in(c.node().name).value_or(unnamed),
                                 std::span(elements).subspan(std::min(elements.size(), kFirstNumber)));
    // Not by `require`: one that cannot pass is no fault of the model, as it may lie on a path that is not
    // taken.
    c.b.graph().insert(c.b.position(), std::make_shared<Require>(check, true), {}, {});
  }
  c.set_output(ops::gather(c.b, vector, ops::integer(c.b, DType::I64, 0), 0));
}

}  // namespace unbent::onnx
