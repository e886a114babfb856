#include "onnx/import/loop_states.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "onnx/import/importer.h"
#include "onnx/import/operators/control_flow.h"

namespace unbent::onnx {
namespace {

/// A scalar that grows by no more than this in an iteration will never overflow.
constexpr int64_t kLargestCounterStep = 1 << 12;

bool is_scalar(const Value* value) {
  return value->rank() == 0 && (value->dtype() == DType::I64 || value->dtype() == DType::Bool);
}

Value* with_contents(Builder& b, Value* value) {
  return is_scalar(value) ? b.size_tensor(b.contents_of(value), {}, value->dtype()) : value;
}

/// The numbers that the states carry, and the state of each.
struct Numbers {
  Dims values;
  std::vector<const Value*> states;
};

Numbers numbers_of(const Values& states) {
  Numbers numbers;
  for (const Value* state : states) {
    for (const Dim& number : is_scalar(state) ? state->fact.contents.value_or(Dims()) : state->shape()) {
      numbers.values.push_back(number);
      numbers.states.push_back(state);
    }
  }
  return numbers;
}

int64_t weakest_low(int64_t low, const Dim& number, bool is_size) {
  const Bounds bounds = number.bounds();
  if (!is_size && (bounds.low < 0 || bounds.high == INT64_MAX)) return INT64_MIN;
  return std::min(low, std::clamp<int64_t>(bounds.low, 0, 1));
}

}  // namespace

LoopStates::LoopStates(Builder& b, Values initial, Generalisations& generalisations)
    : b_(b), initial_(std::move(initial)), generalisations_(generalisations) {
  for (Value*& state : initial_) {
    state = with_contents(b, state);
    elements_.push_back(state->fact.elements);
  }
  const Numbers numbers = numbers_of(initial_);
  generalisations_.resize(numbers.values.size());
  for (size_t i = 0; i < numbers.values.size(); ++i) {
    Generalisation& known = generalisations_[i];
    const Value* state = numbers.states[i];
    // These are there to change, and a body may well be invalid for their first values alone.
    known.varies = known.varies || numbers.values[i] == 0 || is_scalar(state) || state->is_sequence();
    known.low = weakest_low(known.low, numbers.values[i], !is_scalar(state));
  }
  regroup(numbers.values);
}

/// Splits the groups where the numbers differ.
void LoopStates::regroup(const Dims& numbers) {
  const Numbers initial = numbers_of(initial_);
  std::map<std::tuple<int, bool, int64_t, bool, Digest>, int> groups;
  for (size_t i = 0; i < numbers.size(); ++i) {
    Generalisation& known = generalisations_[i];
    const bool is_truth = is_scalar(initial.states[i]) && initial.states[i]->dtype() == DType::Bool;
    const std::tuple key(known.group, known.varies, known.low, is_truth, numbers[i].digest());
    known.group = groups.try_emplace(key, static_cast<int>(i)).first->second;
  }
}

Facts LoopStates::facts() const {
  Facts facts;
  std::map<int, Dim> symbols;
  auto known = generalisations_.begin();
  for (size_t state = 0; state < initial_.size(); ++state) {
    const Value* value = initial_[state];
    Fact fact{.dtype = value->dtype(), .shape = value->shape(), .elements = elements_[state]};
    const bool scalar = is_scalar(value);
    for (Dim& number : scalar ? fact.contents.emplace(1) : fact.shape) {
      const auto [varies, group, low] = *known++;
      if (!varies) continue;
      const Bounds bounds = scalar && fact.dtype == DType::Bool ? Bounds{0, 1} : Bounds{.low = low};
      if (!symbols.contains(group)) symbols[group] = b_.graph().new_symbol(scalar ? "s" : "n", bounds);
      number = symbols[group];
    }
    facts.push_back(std::move(fact));
  }
  return facts;
}

const Values& LoopStates::assume(Subregion& body) {
  params_.clear();
  for (Fact& fact : facts()) params_.push_back(b_.graph().add_param(body.b.region(), std::move(fact)));
  return params_;
}

bool LoopStates::confirm_type(Subregion& body, size_t state, Value*& result) {
  Value*& initial = initial_[state];
  if (result == nullptr) throw Undecidable{"an optional state loses its value"};
  if (result->is_sequence() && initial->is_sequence()) {
    result = retype_if_empty(body.b, result, initial->dtype());
    initial = retype_if_empty(b_, initial, result->dtype());
  }
  if (result->dtype() != initial->dtype() || result->rank() != initial->rank() ||
      result->is_sequence() != initial->is_sequence()) {
    throw Undecidable{
        fmt::format("a state goes from {} to {}", to_string(initial->fact), to_string(result->fact))};
  }
  result = with_contents(body.b, result);
  std::optional<Elements>& assumed = elements_[state];
  if (!assumed) return true;
  const Elements joined = join(*assumed, body.seen_outside(result->fact.elements.value_or(Elements())));
  return std::exchange(*assumed, joined) == joined && params_[state]->dtype() == initial->dtype();
}

void LoopStates::weaken_bounds(const Dims& before, const Dims& after) {
  const Numbers initial = numbers_of(initial_);
  for (size_t i = 0; i < before.size(); ++i) {
    Generalisation& known = generalisations_[i];
    if (!is_scalar(initial.states[i])) {
      known.low = weakest_low(known.low, after[i], true);
    } else if (initial.states[i]->dtype() == DType::I64) {
      // Bounds promise that nothing overflows, which only a counter can.
      const Bounds step = (after[i] - before[i]).bounds();
      if (step.low < 0 || step.high > kLargestCounterStep) known.low = INT64_MIN;
    }
  }
}

bool LoopStates::confirm(Subregion& body, Values& results) {
  bool holds = true;
  for (size_t state = 0; state < results.size(); ++state)
    holds = confirm_type(body, state, results[state]) && holds;

  const Generalisations assumed = generalisations_;
  const Dims before = numbers_of(params_).values;
  const Dims after = numbers_of(results).values;
  for (size_t i = 0; i < before.size(); ++i)
    generalisations_[i].varies = assumed[i].varies || after[i] != before[i];
  weaken_bounds(before, after);
  regroup(after);
  // Nothing was assumed of a number that does not vary, but that.
  return holds && std::ranges::equal(
                      assumed, generalisations_,
                      [](const Generalisation& a, const Generalisation& b) { return !b.varies || a == b; });
}

}  // namespace unbent::onnx
