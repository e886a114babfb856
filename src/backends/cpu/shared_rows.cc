// Ops whose own definition is as fast as a kernel would be, once threads share its rows.

#include "backends/cpu/arrays.h"
#include "ops/coupling.h"
#include "ops/grams.h"
#include "ops/keys.h"

namespace unbent::cpu {
namespace {

/// `run` takes the op and the Call, whose inputs are dense.
template <class Op, class Run>
Lowered lowered_with_op(const Node& node, Run run) {
  return {.kernel = make_kernel(
              [op = std::static_pointer_cast<const Op>(node.op), run](Call& call) { run(*op, call); }),
          .inputs = operands_of(node, Layout::Dense)};
}

/// How many rows of this much work are worth a thread.
int64_t rows_of_task(int64_t work) { return 1 + (1 << 13) / (1 + work); }

std::optional<Lowered> lower_find_keys(const Node& node, Lowering& /*with*/) {
  return lowered_with_op<ops::FindKeys>(node, [](const ops::FindKeys& op, Call& call) {
    const View& x = call.input(0);
    call.pool().for_ranges(x.count(), rows_of_task(1), [&](int64_t begin, int64_t end) {
      op.find(x.data + begin * size_of(x.dtype()),
              std::span(call.output().as<int64_t>() + begin, end - begin));
    });
  });
}

std::optional<Lowered> lower_count_grams(const Node& node, Lowering& /*with*/) {
  return lowered_with_op<ops::CountGrams>(node, [](const ops::CountGrams& op, Call& call) {
    const View& x = call.input(0);
    const View& out = call.output();
    call.pool().for_ranges(x.dim(0), rows_of_task(4 * x.dim(1) + out.dim(1) / 8),
                           [&](int64_t begin, int64_t end) {
                             op.count(x.as<int64_t>() + begin * x.dim(1), end - begin, x.dim(1),
                                      out.as<float>() + begin * out.dim(1));
                           });
  });
}

std::optional<Lowered> lower_couple_pairs(const Node& node, Lowering& /*with*/) {
  return lowered_with_op<ops::CouplePairs>(node, [](const ops::CouplePairs& op, Call& call) {
    const View& x = call.input(0);
    call.pool().for_ranges(x.dim(0), rows_of_task(32 * x.dim(1)), [&](int64_t begin, int64_t end) {
      op.couple(x.as<float>() + begin * x.dim(1), end - begin,
                call.output().as<float>() + begin * op.classes);
    });
  });
}

const Lowers<ops::FindKeys> kFindKeysLowering(lower_find_keys);
const Lowers<ops::CountGrams> kCountGramsLowering(lower_count_grams);
const Lowers<ops::CouplePairs> kCouplePairsLowering(lower_couple_pairs);

}  // namespace
}  // namespace unbent::cpu
