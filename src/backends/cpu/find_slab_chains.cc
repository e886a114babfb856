#include <algorithm>

#include "backends/cpu/group_nodes.h"
#include "backends/cpu/slab_chain.h"
#include "ops/build.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "passes/variance.h"

namespace unbent::cpu {
namespace {

/// So many of the nodes after the seed are looked at.
constexpr int kReach = 64;
/// Smaller tensors stay in cache anyway.
constexpr int64_t kFewestElements = 1 << 17;

std::span<const Dim> leading(const Value* value) {
  return std::span(value->shape()).first(value->rank() - 1);
}

class SlabChain {
 public:
  SlabChain(passes::Rewriter& rewriter, const passes::Variance& variance, Node* seed)
      : rewriter_(rewriter), variance_(variance), seed_(seed), rows_(seed->output()), nodes_{seed} {}

  void find() {
    if (rows_->rank() < 2 || !fits(*seed_)) return;
    take_earlier();
    take_later();
    const auto stays_inside = [&](const Node* node) {
      return product(node->output()->shape()).bounds().high >= kFewestElements &&
             std::ranges::all_of(node->output()->users, [&](const Node* user) { return holds(user); });
    };
    // Each slab packs the right operand anew, which costs more than the casts around a product of halves.
    const auto does_more_than_cast = [](const Node* node) {
      return node->as<ops::Map>() == nullptr || node->as<ops::Map>()->formula.size() > 2;
    };
    if (multiplies_matrices(*seed_) && std::ranges::count_if(nodes_, does_more_than_cast) < 2 &&
        product(leading(rows_)) == rows_->dim(-2))
      return;
    if (std::ranges::none_of(nodes_, stays_inside) || !rewriter_.admit("chain slabs", *nodes_[0])) return;
    for (Node* node : std::vector(nodes_)) take_extremes(node);
    group_nodes(rewriter_.graph(), nodes_, kSlabChain);
  }

 private:
  bool holds(const Node* node) const { return std::ranges::count(nodes_, node) > 0; }

  /// Whether slabs of its inputs give a slab of its output, and of what the chain makes it needs no other.
  bool fits(const Node& node) const {
    if (node.outputs.size() != 1 || !takes_slabs(node) || node.output()->rank() != rows_->rank() ||
        !std::ranges::equal(leading(node.output()), leading(rows_)) || !node.output()->bindings.empty() ||
        !variance_.varies(node.output()))
      return false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      for (int axis = 0; axis + 1 < rows_->rank(); ++axis) {
        const int along = node.op->input_axis(node.inputs, i, axis);
        if (along != axis && (along != Op::kUnrelated || holds(node.inputs[i]->producer))) return false;
      }
    }
    return true;
  }

  /// What makes the left operand, and serves nothing else.
  void take_earlier() {
    while (!nodes_[0]->inputs.empty()) {
      const Value* value = nodes_[0]->inputs[0];
      Node* maker = value->producer;
      if (maker == nullptr || value->users.size() != 1 || passes::sole_user(value) == nullptr ||
          !fits(*maker))
        return;
      nodes_.insert(nodes_.begin(), maker);
      if (!fits(*nodes_[1])) return static_cast<void>(nodes_.erase(nodes_.begin()));
    }
  }

  void take_later() {
    Node* node = nodes_.back()->next;
    for (int seen = 0; node != nullptr && seen < kReach; ++seen, node = node->next) {
      const Values used = node->regions.empty() ? node->inputs : needs_of(rewriter_.graph(), node).values;
      if (std::ranges::none_of(used, [&](const Value* value) { return holds(value->producer); })) continue;
      if (!fits(*node)) return;
      nodes_.push_back(node);
    }
  }

  /// A dynamic quantiser wants the least and largest of all. Those of each row are found while it is in
  /// cache.
  void take_extremes(const Node* node) {
    const int last = rows_->rank() - 1;
    for (Node* user : std::vector(node->output()->users)) {
      const auto* reduce = user->as<ops::Reduce>();
      if (reduce == nullptr || reduce->axes.size() < 2 || reduce->axes.back() != last ||
          !takes_slabs(*user) ||
          (reduce->reduction != ops::Reduction::Max && reduce->reduction != ops::Reduction::Min))
        continue;
      Fact of_rows{.dtype = node->output()->dtype(), .shape = node->output()->shape()};
      of_rows.shape.back() = 1;
      Node* inner = rewriter_.graph().insert(
          nodes_.back()->next, std::make_shared<ops::Reduce>(reduce->reduction, std::vector{last}),
          {node->output()}, {of_rows});
      inner->sources = user->sources;
      rewriter_.graph().set_input(user, 0, inner->output());
      nodes_.push_back(inner);
    }
  }

  passes::Rewriter& rewriter_;
  const passes::Variance& variance_;
  const Node* seed_;
  const Value* rows_;
  std::vector<Node*> nodes_;
};

/// Work along rows, such as a norm or a sum, that no other chain has taken.
bool is_left_over(const Node& node) {
  return !is_in_group(node) && node.as<ops::Map>() == nullptr && !multiplies_matrices(node) &&
         takes_slabs(node);
}

void chain_around(passes::Rewriter& rewriter, bool (*is_seed)(const Node&)) {
  const passes::Variance variance(rewriter.graph());
  std::vector<std::pair<Node*, const Region*>> seeds;
  for_each_node(rewriter.graph().root(), [&](Node* node) {
    if (is_seed(*node)) seeds.emplace_back(node, node->parent);
  });
  // An earlier chain may have taken one.
  for (const auto& [seed, region] : seeds) {
    if (seed->parent == region) SlabChain(rewriter, variance, seed).find();
  }
}

}  // namespace

bool multiplies_matrices(const Node& node) {
  return node.as<ops::MatMul>() != nullptr || node.as<ops::ByteMatMul>() != nullptr;
}

void find_slab_chains(passes::Rewriter& rewriter) { chain_around(rewriter, multiplies_matrices); }

void chain_leftover_slabs(passes::Rewriter& rewriter) { chain_around(rewriter, is_left_over); }

}  // namespace unbent::cpu
