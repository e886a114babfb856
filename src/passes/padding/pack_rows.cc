// Runs a trunk (trunk.h) on the rows that each run keeps (kept_rows.h), as if they were one long sequence.

#include "ops/movement.h"
#include "ops/views.h"
#include "passes/padding/kept_rows.h"
#include "passes/padding/masks.h"
#include "passes/padding/padding.h"
#include "passes/passes.h"

namespace unbent::passes {
namespace {

using namespace padding;
using ops::Expr;

class Packer {
 public:
  Packer(Graph& graph, const Trunk& trunk) : graph_(graph), trunk_(trunk), space_(trunk.space) {}

  void pack(const Node& attention, const Proof& proof, const Variance& variance) {
    // Which rows to keep may depend on any early value.
    for (const auto& [node, role] : trunk_.nodes) graph_.move_before(node, graph_.root()->yield);
    Builder first(graph_, trunk_.nodes[0].first);
    first.sources = attention.sources;
    number(kept_rows(first, trunk_, proof, variance));

    for (const auto& [node, role] : trunk_.nodes) {
      Builder b(graph_, node);
      b.sources = node->sources;
      if (const auto* rows = std::get_if<RowWise>(&role)) {
        packed_[node->output()] = row_wise(b, *node, *rows);
      } else if (const auto* attends = std::get_if<Trunk::Attends>(&role)) {
        attend(b, *node, *attends);
      } else if (!std::holds_alternative<Trunk::Follows>(role)) {
        leave(b, node);
      }
    }
  }

 private:
  void number(const Expr& kept) {
    Builder& b = kept.builder();
    const Expr flat = kept.reshape({space_.batch * space_.length});
    numbers_ = space_.numbers_of(kept, b.add(ops::NonZero(), {flat})->dim(1));
    const Expr ends(b, b.add(ops::PrefixScan(ops::Reduction::Sum, 0), {flat.to(DType::I64)}));
    places_ = where(flat, ends - 1, -1).reshape(kept->shape());
  }

  Value* row_wise(Builder& b, const Node& node, const RowWise& rows) {
    Values inputs = node.inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (const auto found = packed_.find(inputs[i]); found != packed_.end()) {
        inputs[i] = found->second;
      } else if (const std::optional<RowLayout>& layout = rows.inputs[i]) {
        inputs[i] = space_.pack(Expr(b, inputs[i]).expand(full_shape(node, i, rows)), *layout, {b, numbers_});
      }
    }
    if (node.as<ops::Reshape>() == nullptr) return b.add_all(node.op, inputs)[0];
    return ops::reshape(b, inputs[0],
                        space_.resized(rows.result, node.output()->shape(), {1, numbers_->dim(0)}));
  }

  void attend(Builder& b, const Node& node, const Trunk::Attends& attends) {
    ops::PackedAttention op;
    op.whole = *node.as<ops::Attention>();
    op.batch_axis = attends.batch_axis;
    op.packs_queries = attends.packs_queries;
    Values inputs = node.inputs;
    for (size_t i = op.packs_queries ? 0 : 1; i < 3; ++i) inputs[i] = packed_.at(inputs[i]);
    inputs.push_back(places_);
    Value* result = b.add(op, inputs);
    if (op.packs_queries) {
      packed_[node.output()] = result;
    } else {
      graph_.replace_uses(node.output(), result);
    }
  }

  /// The node gets zeros for the rows that it ignores.
  void leave(Builder& b, Node* node) {
    const auto* slice = node->as<ops::Slice>();
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const Value* x = node->inputs[i];
      if (!packed_.contains(x)) continue;
      const Expr packed(b, packed_.at(x));
      const RowLayout& layout = trunk_.layouts.at(x);
      if (slice != nullptr && slice->axis == layout.position.axis && x->dim(slice->axis) == space_.length &&
          slice->count == 1) {
        const Expr places = Expr(b, places_).slice(1, slice->start, 1);
        Value* rows = RowSpace{space_.batch, 1}.unpack(packed, layout, node->output()->shape(), places);
        return graph_.replace_uses(node->output(), rows);
      }
      graph_.set_input(node, i, space_.unpack(packed, layout, x->shape(), {b, places_}));
    }
  }

  Graph& graph_;
  const Trunk& trunk_;
  const RowSpace& space_;
  Value* numbers_ = nullptr;
  Value* places_ = nullptr;
  std::map<const Value*, Value*> packed_;
};

}  // namespace

void pack_rows(Rewriter& rewriter) {
  Graph& graph = rewriter.graph();
  std::optional<Variance> variance(graph);
  std::set<const Node*> tried;
  bool changed = false;
  for (const Node* node : graph.root()->nodes()) {
    if (node->parent == nullptr || tried.contains(node) || !is_masked_attention(*node, *variance)) continue;
    const std::optional<Trunk> trunk = find_trunk(graph, *node, *variance);
    if (!trunk || trunk->nodes.empty()) continue;
    for (const auto& [each, role] : trunk->nodes) tried.insert(each);
    const std::optional<Proof> proof = trunk->obstacle.empty() ? prove(*trunk) : std::nullopt;
    if (!proof) {
      graph.remarks.push_back(
          {.topic = std::string(kPaddingTopic),
           .reason = trunk->obstacle.empty() ? "they might not be finite" : trunk->obstacle});
    } else if (rewriter.admit("pack rows", *node)) {
      Packer(graph, *trunk).pack(*node, *proof, *variance);
      sweep(graph);
      variance.emplace(graph);
      changed = true;
    }
  }
  if (!changed) return;
  for (const auto pass : {simplify, fuse_maps}) {
    pass(rewriter);
    sweep(graph);
  }
}

}  // namespace unbent::passes
