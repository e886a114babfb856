#include "ir/builder.h"

#include <algorithm>
#include <numeric>

#include "base/platform/mapped_file.h"
#include "base/shape.h"
#include "ir/core_ops.h"

namespace unbent {
namespace {

/// Folding is for weights and for what import needs to know. A result much larger than its inputs
/// is left to the tuned kernels, which compute it once before the first run.
constexpr int64_t kAlwaysFolded = int64_t{1} << 14;
constexpr int64_t kMostFoldedProducts = int64_t{1} << 25;

constexpr auto kConstantValue = [](const Dim& dim) { return dim.value(); };

Digest key_of(const Op& op, const Values& inputs) {
  const Digest digest = op.digest();
  std::vector<uint64_t> key{digest.low, digest.high};
  for (const Value* input : inputs) key.push_back(input->id);
  return digest_of(key.data(), key.size() * sizeof key[0]);
}

bool all_constant(const Dims& dims) { return std::ranges::all_of(dims, &Dim::is_constant); }

int64_t stored_count(const Tensor& tensor) {
  return std::min<int64_t>(tensor.count(),
                           std::ssize(extent_of(tensor)) / static_cast<int64_t>(size_of(tensor.dtype())));
}

/// The contents after an op that only moves elements: the op is run on their positions.
std::optional<Dims> moved_contents(const Op& op, const Values& inputs, const Fact& output) {
  if (output.elements || !can_have_contents(output.dtype, output.shape)) return std::nullopt;
  Dims table;
  std::vector<Datum> positions;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Fact& input = inputs[i]->fact;
    if (op.moves(i) ? !input.contents : !input.constant) return std::nullopt;
    if (!op.moves(i)) {
      positions.emplace_back(*input.constant);
      continue;
    }
    const Tensor numbers(DType::I64, constants_of(input.shape).value_or(Shape()));
    std::iota(numbers.data<int64_t>(), numbers.data<int64_t>() + numbers.count(), std::ssize(table));
    table.insert(table.end(), input.contents->begin(), input.contents->end());
    positions.emplace_back(numbers);
  }
  if (table.empty() || !all_constant(op.sizes())) return std::nullopt;
  const Fact fact{.dtype = DType::I64, .shape = output.shape};
  const Tensor moved = std::get<Tensor>(op.evaluate({positions, {&fact, 1}, kConstantValue}).at(0)).dense();
  Dims contents;
  for (int64_t i = 0; i < moved.count(); ++i) contents.push_back(table.at(moved.data<int64_t>()[i]));
  return contents;
}

Tensor tensor_of_sizes(const SizeTensor& op) {
  const Fact fact{.dtype = op.dtype, .shape = op.shape};
  return std::get<Tensor>(op.evaluate({{}, {&fact, 1}, kConstantValue})[0]);
}

}  // namespace

Node* Builder::find_equal(const Op& op, const Values& inputs) {
  // The shorter of two lists that must hold it. That by op costs an index, so few users settle it.
  constexpr size_t kFewUsers = 16;
  const auto by_users = [](const Value* value) { return value->users.size(); };
  const std::vector<Node*>* candidates =
      inputs.empty() ? nullptr : &std::ranges::min(inputs, {}, by_users)->users;
  if (candidates == nullptr || candidates->size() > kFewUsers) {
    const std::vector<Node*>& alike = graph_.nodes_with(op);
    if (candidates == nullptr || alike.size() < candidates->size()) candidates = &alike;
  }
  std::optional<Digest> digest;
  const Node* previous = nullptr;
  for (Node* node : *candidates) {
    const Op& other = *node->op;
    if (node == std::exchange(previous, node) || node->parent == nullptr || node == before_ ||
        typeid(other) != typeid(op) || node->inputs != inputs || !dominates(node, before_))
      continue;
    if (!digest) digest = op.digest();
    if (other.digest() == *digest) return node;
  }
  return nullptr;
}

Values Builder::fold(const Op& op, const Values& inputs, const Facts& facts, const Digest& key) {
  if (const auto found = graph_.folded_.find(key); found != graph_.folded_.end()) return found->second;
  std::vector<Datum> data;
  int64_t stored = 0;
  int64_t read = 0;
  for (const Value* input : inputs) {
    data.emplace_back(*input->constant());
    stored += stored_count(*input->constant());
    read = std::max(read, input->constant()->count());
  }
  int64_t made = 0;
  for (const Fact& fact : facts) {
    if (fact.elements) return {};
    const std::optional<Shape> shape = constants_of(fact.shape);
    made += shape ? checked_count(*shape) : read;
  }
  if (!fold_everything && !op.is_view()) {
    if (std::max(made, read) > std::max(kAlwaysFolded, stored)) return {};
    // The plain definition of a product or a norm takes up to a hundred times as long as its kernel.
    const bool multiplies =
        !inputs.empty() && inputs[0]->rank() > 0 && op.sensitivity(inputs, 0) == Sensitivity::Hides;
    if (multiplies && inputs[0]->dim(-1).value() > kMostFoldedProducts / std::max<int64_t>(made, 1))
      return {};
    // Work on weights is in proportion to the file, so only what is made from little counts.
    if (stored < kAlwaysFolded) {
      if (graph_.fold_budget_ < made) return {};
      graph_.fold_budget_ -= made;
    }
  }

  Values outputs;
  for (Datum& result : op.evaluate({data, facts, kConstantValue})) {
    auto& tensor = std::get<Tensor>(result);
    outputs.push_back(constant(tensor.dtype() == DType::String ? tensor.clone() : std::move(tensor)));
  }
  if (!op.is_view()) {
    for (const Value* input : inputs) release_pages(*input->constant());
  }
  if (!fold_everything) graph_.folded_.emplace(key, outputs);
  return outputs;
}

Values Builder::add_all(OpPtr op, const Values& inputs) {
  for (const Value* input : inputs) UNBENT_CHECK(input != nullptr);
  Inference inference(graph_, inputs);
  Facts facts = op->infer(inference);
  for (Fact& fact : facts) fact.constant.reset();

  const bool deterministic = op->is_deterministic();
  const bool on_constants =
      std::ranges::all_of(inputs, [](const Value* input) { return input->constant() != nullptr; });
  if (on_constants && deterministic && !facts.empty() && (fold_everything || op->may_fold()) &&
      all_constant(op->sizes())) {
    if (Values folded = fold(*op, inputs, facts, key_of(*op, inputs)); !folded.empty()) return folded;
  }

  for (Check& check : inference.checks_) require(check.condition, check.message, std::move(check.sizes));
  if (facts.size() == 1 && deterministic && inference.fresh_.empty() && !facts[0].elements) {
    Fact& fact = facts[0];
    if (!fact.contents && !on_constants) fact.contents = moved_contents(*op, inputs, fact);
    if (fact.contents && !inputs.empty())
      return {size_tensor(std::move(*fact.contents), fact.shape, fact.dtype)};
    const std::optional<Shape> shape = constants_of(fact.shape);
    if (shape && checked_count(*shape) == 0) return {constant(Tensor(fact.dtype, *shape))};
  }

  if (const Node* twin = deterministic ? find_equal(*op, inputs) : nullptr) return twin->outputs;
  Node* node = graph_.insert(before_, std::move(op), inputs, std::move(facts));
  node->sources = sources;
  node->checked = !inference.checks_.empty();
  return node->outputs;
}

Value* Builder::size_tensor(Dims contents, Dims shape, DType dtype) {
  SizeTensor op(dtype, std::move(shape), std::move(contents));
  return all_constant(op.contents) ? constant(tensor_of_sizes(op)) : add(std::move(op), {});
}

Dims Builder::contents_of(Value* value) {
  if (!value->fact.contents) value = add(ReadSizes(), {value});
  return value->fact.contents.value_or(Dims());
}

void Builder::require(const Dim& condition, std::string_view message, Dims sizes) {
  const Values none;
  Inference inference(graph_, none);
  inference.require(condition, message, std::move(sizes));
  for (Check& check : inference.checks_) add_all(std::make_shared<Require>(std::move(check)), {});
}

}  // namespace unbent
