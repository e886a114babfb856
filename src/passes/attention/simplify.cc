#include <algorithm>
#include <cmath>

#include "ops/build.h"
#include "ops/norms.h"
#include "ops/views.h"
#include "passes/attention/pattern.h"

namespace unbent::passes::attention {
namespace {

/// The op broadcasts for itself, so grouped queries need no repeated keys.
void drop_views(Matrices& term, BatchAxes& axes) {
  do {
    while (term.value->made_by<ops::Expand>() != nullptr) term.value = term.value->producer->inputs[0];
  } while (term.look_through_view(axes));
}

bool drop_factor(Builder& b, Pattern& pattern, Matrices& term) {
  const std::optional<Applied> step = applied(b, term.value);
  for (size_t kept = 0; step && step->operands.size() == 2 && kept < 2; ++kept) {
    if (step->operands[kept]->shape() == term.value->shape() && pattern.take_factor(*step, kept, term)) {
      term.value = step->operands[kept];
      return true;
    }
  }
  return false;
}

/// The Norm that makes each row of the term a unit vector, up to a factor for each matrix.
const ops::Norm* unit_norm(const Matrices& term) {
  const auto* norm = term.value->made_by<ops::Norm>();
  if (norm == nullptr || norm->kind != ops::NormKind::L2 || norm->axes != std::vector{term.order.back()})
    return nullptr;
  const Values& inputs = term.value->producer->inputs;
  return term.beside(inputs[1]).is_scalar() && ops::uniform_value(inputs[2]) == 0.0 ? norm : nullptr;
}

void take_norms(Pattern& pattern) {
  const Dim& width = pattern.width;
  const ops::Norm* of_q = unit_norm(pattern.q);
  const ops::Norm* of_k = unit_norm(pattern.k);
  if (of_q == nullptr || of_k == nullptr || of_q->epsilon != of_k->epsilon) return;
  if (pattern.q.value->dim(of_q->axes[0]) != width || pattern.k.value->dim(of_k->axes[0]) != width) return;
  pattern.op.least_norm = of_q->epsilon;
  for (Matrices* term : {&pattern.q, &pattern.k}) {
    const Values& inputs = term->value->producer->inputs;
    pattern.factors.push_back({term->beside(inputs[1])});
    term->value = inputs[0];
    drop_views(*term, pattern.axes);
  }
}

/// Whether the op's causal mask, which is added after every bias, can stand for bias `index`.
bool acts_as_causal(const Pattern& pattern, size_t index, const Triangle& triangle) {
  const auto later = std::span(pattern.biases).subspan(index);
  if (pattern.op.causal_offset || std::ranges::any_of(later, &Pattern::Bias::replaces)) return false;
  if (std::isinf(triangle.fill)) return triangle.fill < 0;
  // Kernels skip what is hidden, as the lowest float does unless it fills a whole row. A score could outweigh
  // any other fill.
  return triangle.fill < -3e38 && pattern.biases.size() == 1 && less(triangle.offset, 0) == 0;
}

void take_triangles(Builder& b, Pattern& pattern) {
  for (size_t i = pattern.biases.size(); i-- > 0;) {
    const std::optional<Triangle> triangle =
        find_triangle(b, pattern.biases[i].term, pattern.queries, pattern.keys);
    if (!triangle) continue;
    const bool hides_nothing = triangle->fill == 0 || less(triangle->offset, pattern.keys - 1) == 0;
    if (!hides_nothing && !acts_as_causal(pattern, i, *triangle)) continue;
    if (!hides_nothing) {
      pattern.op.causal_offset = triangle->offset;
      pattern.op.causal_fill = static_cast<float>(triangle->fill);
    }
    pattern.biases.erase(pattern.biases.begin() + static_cast<ptrdiff_t>(i));
  }
}

}  // namespace

void simplify(Builder& b, Pattern& pattern) {
  drop_views(pattern.v, pattern.axes);
  for (Pattern::Bias& bias : pattern.biases) drop_views(bias.term, pattern.axes);
  for (Matrices* term : {&pattern.q, &pattern.k}) {
    do {
      drop_views(*term, pattern.axes);
    } while (!pattern.op.least_norm && drop_factor(b, pattern, *term));
  }
  if (!pattern.op.least_norm) take_norms(pattern);
  take_triangles(b, pattern);
}

}  // namespace unbent::passes::attention
