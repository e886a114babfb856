#include "compile/stage_inputs.h"

#include <algorithm>

#include "base/elements.h"
#include "ir/core_ops.h"
#include "ops/views.h"

namespace unbent {

StageInputs::StageInputs(const StageRequest& request, Graph& graph, onnx::ValueIds pinned)
    : request_(request), graph_(graph), pinned_(std::move(pinned)) {
  for (const onnx::ValueId id : request.ids) positions_.emplace(id, positions_.size());
}

int StageInputs::find(onnx::ValueId id) const {
  const auto found = positions_.find(id);
  return found != positions_.end() ? found->second : -1;
}

void StageInputs::expect_actual() const {
  if (request_.evidence != Evidence::Actual) throw NeedsInputs();
}

Tensor StageInputs::pin(int input) {
  expect_actual();
  return guards_.tensors.emplace_back(input, std::get<Tensor>(request_.data[input]).clone()).second;
}

Dim StageInputs::generalise(const Place& place, const std::optional<Dim>& hint, Bounds bounds) {
  const int64_t number = place.read(request_.data);
  if (hint == Dim(number)) {
    guards_.ranges.emplace_back(place, Bounds{number, number});
    return number;
  }
  const bool is_named = hint && !hint->is_constant() && request_.evidence != Evidence::Doubted;
  const std::pair key(hint.value_or(0).digest(), number);
  for (auto [at, end] = shared_.equal_range(key); is_named && at != end; ++at) {
    const Dim& shared = at->second;
    // An element may have been given a symbol first, with no promise of being a size.
    if (shared.bounds().low < bounds.low) continue;
    guards_.equalities.emplace_back(place, guards_.symbols.at(shared.symbol_id()));
    return shared;
  }
  Dim symbol = graph_.new_symbol(hint && hint->kind() == Dim::Kind::Symbol ? to_string(*hint) : "n", bounds);
  guards_.ranges.emplace_back(place, symbol.bounds());
  guards_.symbols.emplace(symbol.symbol_id(), place);
  if (is_named) shared_.emplace(key, symbol);
  return symbol;
}

Dim StageInputs::import_size(const Place& place, const std::optional<Dim>& hint) {
  if (place.read(request_.data) == 0) return generalise(place, 0, {});
  return generalise(place, hint, {.low = request_.evidence == Evidence::Doubted ? 0 : 1});
}

Value* StageInputs::add_parameter(int input, Fact fact) {
  parameters_.push_back(input);
  Value* parameter = graph_.add_param(graph_.root(), std::move(fact));
  inputs_of_parameters_.emplace(parameter, input);
  return parameter;
}

Value* StageInputs::import_tensor(int input, const Fact* hint) {
  const auto& tensor = std::get<Tensor>(request_.data[input]);
  if (tensor.count() <= kMaxContents && std::ranges::count(pinned_, request_.ids[input]) > 0) {
    return graph_.constant(pin(input));
  }
  if (hint != nullptr && (hint->elements || std::ssize(hint->shape) != tensor.rank())) hint = nullptr;
  Fact fact{.dtype = tensor.dtype()};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    fact.shape.push_back(
        import_size({input, axis}, hint != nullptr ? hint->shape[axis] : std::optional<Dim>()));
  }
  if (hint == nullptr || !hint->contents || hint->dtype != fact.dtype || hint->shape != fact.shape) {
    return add_parameter(input, std::move(fact));
  }
  fact.contents.emplace();
  for (const Dim& expected : *hint->contents) {
    const Place place{input, static_cast<int>(fact.contents->size()), true};
    const int64_t number = place.read(request_.data);
    Bounds bounds = expected.bounds();
    if (expected.is_constant() || bounds.low < 0 || number < bounds.low ||
        number > std::min<int64_t>(bounds.high, INT32_MAX)) {
      bounds = fact.dtype == DType::I64 ? Bounds{}
                                        : Bounds{lowest_integer(fact.dtype), highest_integer(fact.dtype)};
    }
    fact.contents->push_back(generalise(place, expected, bounds));
  }
  return constants_of(*fact.contents) ? graph_.constant(tensor.clone())
                                      : add_parameter(input, std::move(fact));
}

Value* StageInputs::import_sequence(int input, const Form& form, const Fact* hint) {
  using enum Elements::Rank;
  Fact fact{.dtype = form.dtype, .shape = {import_size({input}, std::nullopt)}, .elements = Elements()};
  if (form.kind == Form::Kind::Sequence) fact.elements = {Known, std::vector<std::optional<Dim>>(form.rank)};
  if (form.kind == Form::Kind::MixedSequence) fact.elements = {Mixed, {}};
  if (form.kind == Form::Kind::EmptySequence && hint != nullptr) fact.dtype = hint->dtype;
  return add_parameter(input, std::move(fact));
}

Value* StageInputs::import(int input) {
  const onnx::ValueId id = request_.ids[input];
  const Form form = form_of(request_.data[input]);
  guards_.forms.emplace_back(input, form);
  const onnx::TensorPtr& fallback = request_.model.values[id].constant;
  if (form.kind == Form::Kind::Absent && fallback) return graph_.constant(*fallback);
  if (form.kind != Form::Kind::Tensor) expect_actual();
  if (form.kind == Form::Kind::Absent) return nullptr;
  const auto found = request_.hints.find(id);
  const Fact* hint = found != request_.hints.end() ? &found->second : nullptr;
  return form.kind == Form::Kind::Tensor ? import_tensor(input, hint) : import_sequence(input, form, hint);
}

/// The input whose elements a value has, in the same order, or -1.
int StageInputs::input_of(const Value* value) const {
  while (value->made_by<ReadSizes>() != nullptr || value->made_by<ops::Reshape>() != nullptr) {
    value = value->producer->inputs.front();
  }
  const auto found = inputs_of_parameters_.find(value);
  return found != inputs_of_parameters_.end() ? found->second : -1;
}

/// On the way, finds the places of the symbols that stand for elements of inputs.
bool StageInputs::is_computed(const Dim& size) {
  for (const int symbol : size.symbols()) {
    if (guards_.symbols.contains(symbol)) continue;
    const Value* binder = graph_.symbol_value(symbol);
    if (binder == nullptr || binder->made_by<ReadSizes>() == nullptr) return true;
    const int input = input_of(binder);
    if (input < 0) return true;
    // The element can be read only from a tensor that has it.
    expect_actual();
    const Shape& shape = std::get<Tensor>(request_.data[input]).shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      guards_.ranges.emplace_back(Place{input, static_cast<int>(axis)}, Bounds{shape[axis], shape[axis]});
    }
    const int index = std::ranges::find(binder->bindings, symbol, &Binding::symbol)->index;
    if (index >= std::get<Tensor>(request_.data[input]).count()) return true;
    guards_.symbols.emplace(symbol, Place{input, index, true});
  }
  return false;
}

int64_t StageInputs::guard(const Dim& expression, int64_t value) {
  const auto [entry, is_new] = guarded_.emplace(expression.digest(), value);
  if (is_new) guards_.expressions.emplace_back(expression, value);
  return entry->second;
}

int64_t StageInputs::concrete(const Dim& size) {
  if (size.is_constant()) return size.value();
  if (is_computed(size)) throw onnx::Undecidable{"it needs a size that depends on computed data"};
  expect_actual();
  return guard(size, guards_.evaluate(size, request_.data));
}

bool StageInputs::presume(const Dim& truth) {
  if (truth.is_constant()) return truth != 0;
  const auto has_place = [&](int symbol) { return guards_.symbols.contains(symbol); };
  if (request_.evidence == Evidence::Doubted || !std::ranges::all_of(truth.symbols(), has_place))
    return false;
  if (request_.evidence == Evidence::Actual && guards_.evaluate(truth, request_.data) == 0) return false;
  return guard(truth, 1) == 1;
}

Tensor StageInputs::concrete(Value* value) {
  if (value->constant() != nullptr) return value->constant()->dense();
  const int input = input_of(value);
  if (input < 0 && !value->fact.contents)
    throw onnx::Undecidable{"it needs the elements of a computed tensor"};
  Shape shape;
  for (const Dim& size : value->shape()) shape.push_back(concrete(size));
  if (input >= 0) return pin(input).reshaped(std::move(shape));
  std::vector<int64_t> elements;
  for (const Dim& element : *value->fact.contents) elements.push_back(concrete(element));
  return from_integers(value->dtype(), std::move(shape), elements);
}

}  // namespace unbent
