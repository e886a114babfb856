// Weights that the builder left unfolded, such as dequantised ones or a sum with a low-rank update, become
// constants, so that their products pack them like any others. The `simplify` that follows folds the views of
// them.

#include <algorithm>
#include <set>

#include "base/platform/mapped_file.h"
#include "base/shape.h"
#include "ops/matmul.h"
#include "ops/recurrent.h"
#include "ops/window.h"
#include "passes/passes.h"

namespace unbent::passes {
namespace {

/// Elements that a graph's weights may be computed through: so many, and so many more for each that is
/// stored. What would take more is left to a run, which has a memory limit.
constexpr int64_t kFreeElements = int64_t{1} << 26;
constexpr int64_t kElementsPerStored = 32;

/// The input that a node's kernel packs if it is a constant.
std::optional<int> weights_input(const Node& node) {
  if (node.as<ops::Recurrent>() != nullptr) return ops::Recurrent::kWeights;
  const auto is_one_matrix = [](const Value* value) {
    return value->dim(-2) * value->dim(-1) == product(value->shape());
  };
  const bool multiplies = (node.as<ops::MatMul>() != nullptr && is_one_matrix(node.inputs[1])) ||
                          node.as<ops::Conv>() != nullptr || node.as<ops::ConvTranspose>() != nullptr;
  return multiplies ? std::optional(1) : std::nullopt;
}

class WeightComputer {
 public:
  explicit WeightComputer(Rewriter& rewriter) : rewriter_(rewriter) {}

  void run() {
    const std::vector<Node*> nodes = rewriter_.graph().root()->nodes();
    for (const Node* node : nodes) {
      if (is_computable(*node)) fixed_.insert(node->outputs.begin(), node->outputs.end());
    }
    for (Node* node : nodes) {
      if (node->parent == nullptr || node->op->is_view()) continue;
      for (Value* value : node->outputs) {
        if (fixed_.contains(value) && value->dtype() == DType::F32 && is_only_weights(value)) compute(value);
      }
    }
  }

 private:
  bool is_fixed(const Value* value) const { return value->constant() != nullptr || fixed_.contains(value); }

  bool is_computable(const Node& node) const {
    const auto is_plain = [](const Value* value) {
      return !value->is_sequence() && value->bindings.empty() && constants_of(value->shape());
    };
    return node.regions.empty() && node.op->is_deterministic() && constants_of(node.op->sizes()) &&
           std::ranges::all_of(node.inputs, [&](const Value* input) { return is_fixed(input); }) &&
           std::ranges::all_of(node.outputs, is_plain);
  }

  /// A value that something else reads too would be held twice, plain and packed.
  bool is_only_weights(const Value* value) const {
    for (std::vector<const Value*> pending{value}; !pending.empty();) {
      const Value* seen = pending.back();
      pending.pop_back();
      if (seen->users.empty()) return false;
      for (size_t use = 0; use < seen->users.size(); ++use) {
        const Node* user = seen->users[use];
        if (weights_input(*user) == seen->used_as[use] && !is_fixed(user->inputs[0])) continue;
        if (!user->op->is_view() || !fixed_.contains(user->output())) return false;
        pending.push_back(user->output());
      }
    }
    return true;
  }

  /// The nodes that the value is made by, in order.
  static std::vector<const Node*> makers_of(const Value* value) {
    std::vector<const Node*> makers{value->producer};
    std::set<const Node*> seen{nullptr};
    for (size_t next = 0; next < makers.size(); ++next) {
      for (const Value* input : makers[next]->inputs) {
        if (seen.insert(input->producer).second) makers.push_back(input->producer);
      }
    }
    std::ranges::sort(makers, {}, &Node::order);
    return makers;
  }

  /// Takes what the nodes would read and write out of the budget, if it is there.
  bool afford(const std::vector<const Node*>& makers) {
    const auto count = [](const Value* value) {
      return static_cast<double>(checked_count(*constants_of(value->shape())));
    };
    double left = budget_;
    for (const Node* node : makers) {
      double largest = 0;
      for (const Value* output : node->outputs) largest = std::max(largest, count(output));
      for (const Value* input : node->inputs) {
        largest = std::max(largest, count(input));
        if (const Tensor* stored = input->constant())
          left += kElementsPerStored * static_cast<double>(extent_of(*stored).size()) /
                  static_cast<double>(size_of(stored->dtype()));
      }
      if (!node->op->is_view()) left -= largest;
    }
    if (left >= 0) budget_ = std::min(budget_, left);
    return left >= 0;
  }

  static Tensor evaluate(const std::vector<const Node*>& makers, const Value* wanted) {
    std::map<const Value*, Datum> known;
    std::map<const Value*, const Node*> last_reader;
    for (const Node* node : makers) {
      for (const Value* input : node->inputs) last_reader[input] = node;
    }
    for (const Node* node : makers) {
      std::vector<Datum> inputs;
      Facts facts;
      for (const Value* input : node->inputs)
        inputs.push_back(input->constant() != nullptr ? Datum(*input->constant()) : known.at(input));
      for (const Value* output : node->outputs) facts.push_back(output->fact);
      std::vector<Datum> results =
          node->op->evaluate({inputs, facts, [](const Dim& size) { return size.value(); }});
      for (size_t i = 0; i < node->outputs.size(); ++i) known[node->outputs[i]] = std::move(results.at(i));
      for (const Value* input : node->inputs) {
        if (input->constant() != nullptr) release_pages(*input->constant());
        if (last_reader[input] == node) known.erase(input);
      }
    }
    return std::get<Tensor>(known.at(wanted));
  }

  void compute(Value* value) {
    std::optional<Tensor> weights;
    try {
      const std::vector<const Node*> makers = makers_of(value);
      if (afford(makers)) weights = evaluate(makers, value);
    } catch (const Error&) {
      return;  // a run meets the fault again, and names its node
    }
    if (weights && rewriter_.admit("compute weights", *value->producer))
      rewriter_.replace(value, rewriter_.graph().constant(std::move(*weights)));
  }

  Rewriter& rewriter_;
  /// What the root computes from constants alone, in sizes that are known.
  std::set<const Value*> fixed_;
  double budget_ = kFreeElements;
};

}  // namespace

void compute_weights(Rewriter& rewriter) { WeightComputer(rewriter).run(); }

}  // namespace unbent::passes
