#include "base/blanks.h"
#include "ir/builder.h"

namespace unbent {

std::string explain(const Check& check, FunctionRef<std::string(const Dim&)> text_of) {
  return fill_blanks(check.message, check.sizes.size(), [&](size_t i) { return text_of(check.sizes[i]); });
}

const Fact& Inference::operator[](size_t input) const { return inputs_.at(input)->fact; }

void Inference::require(const Dim& condition, std::string_view message, Dims sizes) {
  if (condition.is_constant() && condition != 0) return;
  Check check{condition, std::string(message), std::move(sizes)};
  if (condition == 0) throw Error(explain(check, [](const Dim& size) { return to_string(size); }));
  checks_.push_back(std::move(check));
}

Dim Inference::fresh(Bounds bounds) { return fresh_.emplace_back(graph_.new_symbol("n", bounds)); }

Shape Evaluation::shape(size_t output) const {
  Shape result;
  for (const Dim& dim : outputs[output].shape) result.push_back(size(dim));
  return result;
}

std::vector<Datum> Op::evaluate(const Evaluation& call) const {
  // On constants the decomposition folds as it is built.
  Graph graph;
  Builder builder(graph, graph.root());
  builder.fold_everything = true;
  Values inputs;
  for (size_t i = 0; i < call.inputs.size(); ++i) inputs.push_back(graph.constant(call.tensor(i)));
  std::vector<Datum> results;
  for (const Value* output : decompose(builder, inputs)) {
    UNBENT_CHECK(output->constant() != nullptr);
    results.emplace_back(*output->constant());
  }
  UNBENT_CHECK(results.size() == call.outputs.size());
  return results;
}

}  // namespace unbent
