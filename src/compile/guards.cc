#include "compile/guards.h"

#include <algorithm>

#include "base/elements.h"

namespace unbent {
namespace {

bool same_elements(const Tensor& expected, const Tensor& found) {
  if (expected.shape() != found.shape()) return false;
  if (expected.count() == 0) return true;
  const Tensor dense = found.dense();
  if (expected.dtype() != DType::String)
    return std::memcmp(expected.data(), dense.data(), dense.bytes()) == 0;
  const auto text = [](const std::string* element) {
    return element != nullptr ? std::string_view(*element) : "";
  };
  const auto elements = [](const Tensor& t) { return std::span(t.data<const std::string*>(), t.count()); };
  return std::ranges::equal(elements(expected), elements(dense), {}, text, text);
}

}  // namespace

Form form_of(const Datum& datum) {
  using Kind = Form::Kind;
  if (const auto* tensor = std::get_if<Tensor>(&datum))
    return {Kind::Tensor, tensor->dtype(), tensor->rank()};
  const auto* sequence = std::get_if<Sequence>(&datum);
  if (sequence == nullptr) return {};
  if (sequence->empty()) return {Kind::EmptySequence};
  const Tensor& first = sequence->front();
  const bool uniform =
      std::ranges::all_of(*sequence, [&](const Tensor& each) { return each.rank() == first.rank(); });
  return uniform ? Form{Kind::Sequence, first.dtype(), first.rank()}
                 : Form{Kind::MixedSequence, first.dtype()};
}

int64_t Place::read(std::span<const Datum> inputs) const {
  const auto* tensor = std::get_if<Tensor>(&inputs[input]);
  if (tensor == nullptr) return std::ssize(std::get<Sequence>(inputs[input]));
  if (!is_element) return tensor->shape()[index];
  return tensor->is_dense() ? integer_at(*tensor, index) : integer_at(tensor->dense(), index);
}

int64_t Guards::evaluate(const Dim& expression, std::span<const Datum> inputs) const {
  return expression.evaluate([&](int symbol) { return symbols.at(symbol).read(inputs); });
}

bool Guards::hold_for(std::span<const Datum> inputs) const {
  // Each kind of guard makes it safe to read the places of those after it.
  for (const auto& [input, form] : forms) {
    if (form_of(inputs[input]) != form) return false;
  }
  for (const auto& [place, bounds] : ranges) {
    const int64_t number = place.read(inputs);
    if (number < bounds.low || number > bounds.high) return false;
  }
  for (const auto& [a, b] : equalities) {
    if (a.read(inputs) != b.read(inputs)) return false;
  }
  for (const auto& [input, tensor] : tensors) {
    if (!same_elements(tensor, std::get<Tensor>(inputs[input]))) return false;
  }
  return std::ranges::all_of(
      expressions, [&](const auto& guard) { return evaluate(guard.first, inputs) == guard.second; });
}

}  // namespace unbent
