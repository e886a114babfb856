#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/caches.h"
#include "ir/core_ops.h"
#include "ops/build.h"
#include "ops/map.h"
#include "ops/movement.h"
#include "ops/views.h"
#include "passes/term.h"

namespace unbent::cpu {
namespace {

/// Whether it is an input of the graph that one node reads, once at most.
bool can_be_past(const Graph& graph, const Value* value) {
  if (value->producer != nullptr || value->region != graph.root() || value->users.size() != 1 ||
      value->is_sequence() || value->dtype() == DType::String || value->rank() < 2)
    return false;
  for (const Region* region = value->users[0]->parent; region != graph.root(); region = region->outer) {
    if (region->owner->as<If>() == nullptr) return false;
  }
  return true;
}

/// Whether it is a Pad that only adds rows of zeros at the end.
bool adds_empty_rows(const Value* value) {
  const auto* pad = value->made_by<ops::Pad>();
  if (pad == nullptr || value->rank() < 2) return false;
  const std::optional<double> fill = ops::uniform_value(value->producer->inputs[1]);
  Dims after(value->rank());
  after.end()[-2] = pad->after.end()[-2];
  return fill == 0.0 && !std::signbit(*fill) && pad->before == Dims(value->rank()) && pad->after == after;
}

void find_write(passes::Rewriter& rewriter, Node* node) {
  WriteCache write;
  Values inputs = node->inputs;
  if (const auto* concat = node->as<ops::Concat>(); concat != nullptr && inputs.size() == 2) {
    write.axis = concat->axis;
  } else if (const auto* scatter = node->as<ops::ScatterND>();
             scatter != nullptr && scatter->reduction == ops::Reduction::None) {
    write.axis = inputs[0]->rank() - 2;
    write.scatters = true;
    if (adds_empty_rows(inputs[0]) && passes::sole_user(inputs[0]) == node && inputs[0]->users.size() == 1)
      inputs[0] = inputs[0]->producer->inputs[0];
  } else {
    return;
  }
  if (!can_be_past(rewriter.graph(), inputs[0]) || !rewriter.admit("find cache", *node)) return;
  write.length = node->output()->dim(write.axis);
  rewriter.rewrite_in_place(node, std::make_shared<WriteCache>(write), inputs);
}

/// Searches what the keys and values are made of, past any dequantising and padding.
void find_writes(passes::Rewriter& rewriter, const Node& attention) {
  constexpr size_t kMostValues = 64;
  Values reached = {attention.inputs[1], attention.inputs[2]};
  for (size_t next = 0; next < std::min(reached.size(), kMostValues); ++next) {
    Node* node = reached[next]->producer;
    if (node == nullptr) continue;
    find_write(rewriter, node);
    if (node->op->is_view() || node->as<ops::Map>() != nullptr || node->as<ops::Pad>() != nullptr ||
        node->as<ops::Concat>() != nullptr)
      reached.insert(reached.end(), node->inputs.begin(), node->inputs.end());
  }
}

/// Views of half floats that were widened.
struct Widened {
  explicit Widened(Value* value) {
    for (; value->producer != nullptr && value->producer->op->is_view(); value = value->producer->inputs[0])
      views.push_back(value->producer->op);
    const passes::Term term(value);
    Value* source = term.fn() == Fn::Cast ? term[0].value() : nullptr;
    if (source != nullptr && (source->dtype() == DType::F16 || source->dtype() == DType::BF16) &&
        source->shape() == value->shape())
      halves = source;
  }

  Value* without_widening(Builder& b) const {
    Value* value = halves;
    for (size_t i = views.size(); i-- > 0;) value = b.add_all(views[i], {value})[0];
    return value;
  }

  /// Null if it is no such thing.
  Value* halves = nullptr;
  /// From the last to the first.
  std::vector<OpPtr> views;
};

CachedAttention cached_form_of(const Node& node) {
  if (const auto* cached = node.as<CachedAttention>()) return *cached;
  CachedAttention op;
  op.attention = *node.as<ops::Attention>();
  op.keys = node.inputs[1]->dim(-2);
  op.shape = node.output()->shape();
  return op;
}

void read_halves(passes::Rewriter& rewriter, Node* node) {
  const Widened k(node->inputs[1]);
  const Widened v(node->inputs[2]);
  if (k.halves == nullptr || v.halves == nullptr || k.halves->dtype() != v.halves->dtype() ||
      !rewriter.admit("attend to halves", *node))
    return;
  Builder b = rewriter.builder_at(node);
  Values inputs = node->inputs;
  inputs[1] = k.without_widening(b);
  inputs[2] = v.without_widening(b);
  rewriter.rewrite_in_place(node, std::make_shared<CachedAttention>(cached_form_of(*node)), inputs);
}

/// For each axis of a Reshape's result, that of its input or -1. Empty unless it only adds or drops leading
/// axes of size 1.
std::vector<int> axes_kept(const Value* input, const Value* result) {
  if (input->rank() < 2 || result->dim(-1) != input->dim(-1) || result->dim(-2) != input->dim(-2)) return {};
  const int leading = input->rank() - 2;
  std::vector<int> axes;
  int next = 0;
  const auto skip_units = [&] {
    while (next < leading && input->dim(next) == 1) ++next;
  };
  for (int axis = 0; axis < result->rank() - 2; ++axis) {
    skip_units();
    if (result->dim(axis) != 1 && (next == leading || result->dim(axis) != input->dim(next))) return {};
    axes.push_back(result->dim(axis) == 1 ? -1 : next++);
  }
  skip_units();
  if (next != leading) return {};
  axes.insert(axes.end(), {leading, leading + 1});
  return axes;
}

/// Whether the view takes first rows, or repeats anything but rows.
bool keeps_indices(const Node& view) {
  if (const auto* slice = view.as<ops::Slice>())
    return slice->axis == view.output()->rank() - 2 && slice->start == 0 && slice->step == 1;
  return view.as<ops::Expand>() != nullptr && view.output()->dim(-2) == view.inputs[0]->dim(-2);
}

struct CacheRead {
  Node* write = nullptr;
  /// As CachedAttention::cache_axes.
  std::vector<int> axes;
};

/// The WriteCache whose first rows are that input of the attention, if nothing needs its result sooner.
CacheRead cache_read_by(const Node* attention, size_t input) {
  const Value* value = attention->inputs[input];
  std::vector<int> axes(value->rank());
  std::iota(axes.begin(), axes.end(), 0);
  for (; value->producer != nullptr && value->producer->op->is_view(); value = value->producer->inputs[0]) {
    if (value->users.size() != 1) return {};
    if (keeps_indices(*value->producer)) continue;
    if (value->made_by<ops::Reshape>() == nullptr) return {};
    const std::vector<int> kept = axes_kept(value->producer->inputs[0], value);
    if (kept.empty()) return {};
    for (int& axis : axes) axis = axis < 0 ? axis : kept[axis];
  }
  const auto* write = value->made_by<WriteCache>();
  const auto comes_sooner = [&](const Node* user) { return !dominates(attention, user); };
  if (write == nullptr || write->axis != value->rank() - 2 || value->region != attention->parent ||
      std::ranges::count_if(value->users, comes_sooner) != 1)
    return {};
  return {value->producer, axes};
}

void take_in_writes(passes::Rewriter& rewriter, Node* node, int64_t weight_bytes, int64_t layers) {
  const CacheRead k = cache_read_by(node, 1);
  const CacheRead v = cache_read_by(node, 2);
  if (k.write == nullptr || v.write == nullptr || k.axes != v.axes ||
      !rewriter.admit("attend and write caches", *node))
    return;
  const std::array writes = {k.write, v.write};
  CachedAttention op = cached_form_of(*node);
  op.cache_axes = k.axes;
  op.weight_bytes = weight_bytes;
  op.layers = layers;
  Values inputs = node->inputs;
  Facts facts = {node->output()->fact};
  for (size_t i = 0; i < writes.size(); ++i) {
    op.writes.push_back(*writes[i]->as<WriteCache>());
    inputs[1 + i] = writes[i]->inputs[0];
    inputs.insert(inputs.end(), writes[i]->inputs.begin() + 1, writes[i]->inputs.end());
    facts.push_back(writes[i]->output()->fact);
  }
  Node* joined =
      rewriter.graph().insert(node, std::make_shared<CachedAttention>(op), inputs, std::move(facts));
  joined->sources = node->sources;
  joined->checked = true;
  rewriter.replace(node->output(), joined->output());
  for (size_t i = 0; i < writes.size(); ++i) {
    if (writes[i]->parent != nullptr) rewriter.replace(writes[i]->output(), joined->outputs[1 + i]);
  }
}

}  // namespace

void find_caches(passes::Rewriter& rewriter) {
  int64_t weight_bytes = 0;
  int64_t layers = 0;
  for_each_node(rewriter.graph().root(), [&](const Node* node) {
    layers += node->as<ops::Attention>() != nullptr ? 1 : 0;
    for (const Value* input : node->inputs)
      weight_bytes += input->constant() != nullptr ? static_cast<int64_t>(input->constant()->bytes()) : 0;
  });
  for_each_node(rewriter.graph().root(), [&](Node* node) {
    if (node->as<ops::Attention>() == nullptr || node->output()->dtype() != DType::F32) return;
    find_writes(rewriter, *node);
    read_halves(rewriter, node);
    take_in_writes(rewriter, node, weight_bytes, layers);
  });
}

}  // namespace unbent::cpu
