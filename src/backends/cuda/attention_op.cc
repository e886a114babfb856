#include "backends/cuda/attention_op.h"

#include <algorithm>

#include "backends/common/builtins.h"
#include "backends/cuda/appends.h"
#include "backends/cuda/row_op.h"
#include "kernels/cuda/arguments.h"
#include "ops/build.h"
#include "ops/movement.h"
#include "ops/views.h"

namespace unbent::cuda {
namespace {

/// Views, each the only user of the one before, that leave the last axes of `source` alone.
class ViewChain {
 public:
  ViewChain(Value* value, int kept_axes) : source(value), kept_axes_(kept_axes) {
    while (source->users.size() == 1 && source->producer != nullptr && source->region == value->region &&
           keeps_axes(*source->producer)) {
      views.insert(views.begin(), source->producer);
      source = source->producer->inputs[0];
    }
  }

  /// The same views of `x`, which differs from the source only in those axes.
  Value* apply(Builder& b, Value* x) const {
    for (const Node* view : views) {
      Dims shape = view->output()->shape();
      std::ranges::copy(std::span(x->shape()).last(kept_axes_), shape.end() - kept_axes_);
      x = view->as<ops::Reshape>() != nullptr ? ops::reshape(b, x, shape) : b.add_all(view->op, {x})[0];
    }
    return x;
  }

  Value* source;
  std::vector<const Node*> views;

 private:
  bool keeps_axes(const Node& node) const {
    const Value* to = node.output();
    if (const auto* transpose = node.as<ops::Transpose>()) {
      const auto last = std::span(transpose->order).last(kept_axes_);
      return std::ranges::is_sorted(last) && last[0] == to->rank() - kept_axes_;
    }
    return node.as<ops::Reshape>() != nullptr && node.inputs[0]->rank() >= kept_axes_ &&
           std::ranges::equal(std::span(node.inputs[0]->shape()).last(kept_axes_),
                              std::span(to->shape()).last(kept_axes_));
  }

  int kept_axes_;
};

/// If `x` is views of a Rotary that kernels can do as they read it: replaces it by what is rotated, and adds
/// the tables to the `inputs`. Gives the count of pairs, or 0.
int take_rotary(Builder& b, Value*& x, AttentionOp& op, Values& inputs) {
  const ViewChain chain(x, 1);
  const auto* rotary = chain.source->made_by<ops::Rotary>();
  if (rotary == nullptr || chain.source->users.size() > 1 || chain.source->region != b.region() ||
      (op.query_pairs != 0 && rotary->interleaved != op.interleaved)) {
    return 0;
  }
  const Values& operands = chain.source->producer->inputs;
  const Dim pairs = operands[1]->dim(-1);
  if (!pairs.is_constant() || pairs == 0 || pairs.value() % 8 != 0 || operands[2]->dim(-1) != pairs) return 0;
  Dims shape = operands[0]->shape();
  shape.back() = pairs;
  for (const size_t table : {1, 2}) inputs.push_back(chain.apply(b, ops::expand(b, operands[table], shape)));
  x = chain.apply(b, operands[0]);
  op.interleaved = rotary->interleaved;
  return static_cast<int>(pairs.value());
}

Dims without_ones(Dims shape) {
  std::erase(shape, Dim(1));
  return shape;
}

/// The Concat of rows onto a loop's state or a cache that the chain views, with no copy, if nothing else
/// in the region reads it.
Node* cache_of(const ViewChain& chain, const Node& attention) {
  Node* concat = chain.source->producer;
  if (concat == nullptr || concat->parent != attention.parent ||
      !(is_append(*concat) || grows_a_cache(*concat)) || concat->inputs.size() != 2 ||
      concat->as<ops::Concat>()->axis != chain.source->rank() - 2) {
    return nullptr;
  }
  const auto may_copy = [](const Node* view) {
    return view->as<ops::Reshape>() != nullptr &&
           without_ones(view->inputs[0]->shape()) != without_ones(view->output()->shape());
  };
  const auto is_reader = [&](const Node* user) { return user != concat->parent->yield; };
  return std::ranges::count_if(chain.source->users, is_reader) == 1 &&
                 std::ranges::none_of(chain.views, may_copy)
             ? concat
             : nullptr;
}

/// Gives the Concats whose new rows the attention then writes.
std::vector<Node*> take_appends(Builder& b, const Node& node, AttentionOp& op, Values& inputs) {
  const ViewChain chains[] = {{node.inputs[1], 2}, {node.inputs[2], 2}};
  std::vector<Node*> caches{cache_of(chains[0], node), cache_of(chains[1], node)};
  if (caches[0] == nullptr || caches[1] == nullptr ||
      caches[0]->inputs[1]->dim(-2) != caches[1]->inputs[1]->dim(-2) ||
      !std::equal(node.inputs[1]->shape().begin(), node.inputs[1]->shape().end() - 1,
                  node.inputs[2]->shape().begin())) {
    return {};
  }
  Value* keys = caches[0]->inputs[1];
  Values tables;
  op.key_pairs = take_rotary(b, keys, op, tables);
  for (Value* table : tables) inputs.push_back(chains[0].apply(b, table));
  inputs.push_back(chains[0].apply(b, keys));
  inputs.push_back(chains[1].apply(b, caches[1]->inputs[1]));
  op.appends = true;
  return caches;
}

void only_reserve(passes::Rewriter& rewriter, Node* cache) {
  const auto reserve = std::make_shared<Appends>();
  reserve->each = {{cache->as<ops::Concat>()->axis, cache->output()->shape()}};
  reserve->reserves = cache->inputs[1]->dim(-2);
  rewriter.rewrite_in_place(cache, reserve, {cache->inputs[0]});
}

/// A bias that is the same at each run is worth storing in the order in which it is read.
Value* in_order(Builder& b, Value* bias, const passes::Variance& variance) {
  const Value* source = bias;
  while (source->made_by<ops::Reshape>() != nullptr) source = source->producer->inputs[0];
  if (variance.varies(bias) || source->made_by<ops::Transpose>() == nullptr) return bias;
  RowOp copy;
  copy.shape = bias->shape();
  return b.add(std::move(copy), {bias});
}

bool has_kernels(const Node& node) {
  const auto fits = [](const Value* value) { return value->dim(-1).bounds().high <= Attention::kWidest; };
  return node.as<ops::Attention>() != nullptr && node.output()->dtype() == DType::F32 &&
         node.output()->rank() <= kMaxAxes && (fits(node.inputs[0]) || fits(node.inputs[1])) &&
         fits(node.inputs[2]);
}

/// Each element times a cosine, plus its partner times a sine that has the right sign.
Values rotary_as_map(Builder& b, const Node& node) {
  const auto* rotary = node.as<ops::Rotary>();
  if (rotary == nullptr || node.output()->dtype() != DType::F32 || node.output()->rank() >= kMaxAxes)
    return {};
  Value* x = node.inputs[0];
  const Dim pairs = node.inputs[1]->dim(-1);
  if (x->dim(-1) != 2 * pairs) return {};
  const int axis = rotary->interleaved ? x->rank() : x->rank() - 1;
  Dims shape = x->shape();
  shape.back() = pairs;
  shape.insert(shape.begin() + axis, 2);
  Value* split = ops::reshape(b, x, shape);
  const Tensor signs(DType::F32, rotary->interleaved ? Shape{2} : Shape{2, 1});
  std::ranges::copy(std::array{-1.0F, 1.0F}, signs.data<float>());
  const auto times = [&](Value* part, size_t table) {
    return ops::apply(b, Fn::Mul, {part, ops::unsqueeze(b, node.inputs[table], axis)});
  };
  Value* crossed =
      ops::apply(b, Fn::Mul, {times(ops::slice(b, split, axis, 1, 2, -1), 2), b.constant(signs)});
  return {ops::reshape(b, ops::apply(b, Fn::Add, {times(split, 1), crossed}), x->shape())};
}

}  // namespace

void fuse_attention(passes::Rewriter& rewriter, Rounding asked) {
  const Roundings roundings(rewriter.graph(), asked);
  for_each_node(rewriter.graph().root(), [&](Node* node) {
    if (!has_kernels(*node) || !rewriter.admit("attention with its neighbours", *node)) return;
    const auto op = std::make_shared<AttentionOp>();
    op->plain = *node->as<ops::Attention>();
    op->rounding = roundings.of(*node);
    op->shape = node->output()->shape();
    Builder b = rewriter.builder_at(node);
    Values inputs = node->inputs;
    for (Value*& bias : std::span(inputs).subspan(ops::Attention::kFirstBias))
      bias = in_order(b, bias, roundings.variance());
    Value* queries = inputs[0];
    op->query_pairs = take_rotary(b, queries, *op, inputs);
    inputs[0] = queries;
    const std::vector<Node*> caches = take_appends(b, *node, *op, inputs);
    rewriter.rewrite_in_place(node, op, inputs);
    for (Node* cache : caches) only_reserve(rewriter, cache);
  });
  rewriter.apply({{"rotary as a map", rotary_as_map}});
}

}  // namespace unbent::cuda
