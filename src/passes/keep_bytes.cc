#include "passes/keep_bytes.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/elements.h"
#include "ops/map.h"
#include "ops/movement.h"
#include "ops/strided.h"
#include "ops/window.h"

namespace unbent::passes {
namespace {

/// Null unless a Map of one input, of its own shape, makes the value.
const Value* mapped_from(const Value* value) {
  if (value->made_by<ops::Map>() == nullptr || value->producer->inputs.size() != 1) return nullptr;
  const Value* source = value->producer->inputs[0];
  return source->shape() == value->shape() ? source : nullptr;
}

/// All bytes of that type, in order.
Tensor every_code(DType dtype) {
  std::vector<int64_t> codes(UINT8_MAX + 1);
  std::iota(codes.begin(), codes.end(), lowest_integer(dtype));
  return ops::converted(Tensor::of({std::ssize(codes)}, codes), dtype);
}

/// What a Map of bytes gives for each of those.
std::vector<double> table_of(const Node& map) {
  const Tensor codes = every_code(map.inputs[0]->dtype());
  const Datum inputs[] = {codes};
  const Fact outputs[] = {{.dtype = map.output()->dtype(), .shape = {codes.count()}}};
  return to_reals(
      std::get<Tensor>(map.op->evaluate({inputs, outputs, [](const Dim& size) { return size.value(); }})[0]));
}

/// Whether it gives the same before a dequantisation as after. A window of padding alone would not.
bool picks_the_largest(const ops::Pool& pool, const Node& dequantise) {
  const ops::Window& window = pool.window;
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    const auto is_narrow = [&](const Dim& pad) { return pad.bounds().high < window.size[axis]; };
    if (window.dilations[axis] != 1 || !is_narrow(window.pad_before[axis]) ||
        !is_narrow(window.pad_after[axis]))
      return false;
  }
  const std::vector<double> table = table_of(dequantise);
  return pool.kind == ops::PoolKind::Max &&
         std::ranges::adjacent_find(table, std::not_fn(std::less())) == table.end();
}

bool moves_only_the_first(const Node& node) {
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    if (node.op->moves(i)) return false;
  }
  return node.op->moves(0);
}

Values dequantise_later(Builder& b, const Node& node) {
  if (node.inputs.empty() || node.outputs.size() != 1 || !widens_bytes(node.inputs[0])) return {};
  const Node& dequantise = *node.inputs[0]->producer;
  const auto* pool = node.as<ops::Pool>();
  const Node* user = sole_user(node.output());
  const bool is_quantised_next =
      user != nullptr && user->outputs.size() == 1 && narrows_to_bytes(user->output());
  if (pool != nullptr ? !picks_the_largest(*pool, dequantise)
                      : !is_quantised_next || !moves_only_the_first(node))
    return {};
  Values inputs = node.inputs;
  inputs[0] = dequantise.inputs[0];
  return b.add_all(dequantise.op, b.add_all(node.op, inputs));
}

Values quantise_before_joining(Builder& b, const Node& node) {
  if (node.outputs.size() != 1 || !narrows_to_bytes(node.output())) return {};
  const Value* joined = node.inputs[0];
  if (joined->made_by<ops::Concat>() == nullptr || sole_user(joined) != &node) return {};
  Values parts;
  for (Value* part : joined->producer->inputs) parts.push_back(b.add_all(node.op, {part})[0]);
  return b.add_all(joined->producer->op, parts);
}

Values drop_idle_map(Builder& /*b*/, const Node& node) {
  const Value* source = node.outputs.size() == 1 ? mapped_from(node.output()) : nullptr;
  if (source == nullptr || !is_bytes(source) || source->dtype() != node.output()->dtype()) return {};
  return table_of(node) == to_reals(every_code(source->dtype())) ? node.inputs : Values();
}

}  // namespace

bool is_bytes(const Value* value) { return value->dtype() == DType::U8 || value->dtype() == DType::I8; }

bool widens_bytes(const Value* value) {
  const Value* source = mapped_from(value);
  return source != nullptr && is_bytes(source) && value->dtype() == DType::F32;
}

bool narrows_to_bytes(const Value* value) {
  const Value* source = mapped_from(value);
  return source != nullptr && source->dtype() == DType::F32 && is_bytes(value);
}

void keep_bytes(Rewriter& rewriter) {
  rewriter.apply(
      {{"dequantise later", dequantise_later}, {"quantise before joining", quantise_before_joining}});
}

void drop_idle_requantisations(Rewriter& rewriter) {
  rewriter.apply({{"drop idle requantisation", drop_idle_map}});
}

}  // namespace unbent::passes
