#include "passes/batching/walk.h"

#include <algorithm>
#include <cmath>

#include "base/cancellation.h"
#include "base/elements.h"
#include "ir/core_ops.h"
#include "passes/padding/magnitudes.h"
#include "passes/passes.h"

namespace unbent::passes::batching {
namespace {

/// They keep sums over the positions finite, and indices exact.
constexpr int64_t kMostRows = int64_t{1} << 30;
constexpr int64_t kLongest = int64_t{1} << 20;

bool mentions(const Dim& size, const Dim& symbol) {
  return std::ranges::binary_search(size.symbols(), symbol.symbol_id());
}

Range range_of_constant(const Tensor& constant, bool bounds_weights) {
  constexpr int64_t kMostToList = 4096;
  if (constant.dtype() == DType::String || constant.count() == 0) return {};
  if (constant.count() > kMostToList)
    return bounds_weights ? Range::within(padding::magnitude_of(constant)) : Range();
  const std::vector<double> elements = to_reals(constant);
  if (std::ranges::any_of(elements, [](double element) { return std::isnan(element); })) return {};
  return Range::between(std::ranges::min(elements), std::ranges::max(elements));
}

}  // namespace

Walk::Walk(const Graph& graph, Dim rows, std::optional<Dim> length)
    : graph_(graph), rows_(std::move(rows)), length_(std::move(length)) {
  conditions_.push_back(less_equal(rows_, kMostRows));
  if (length_) conditions_.push_back(less_equal(*length_, kLongest));
}

void Walk::require(const Node& node, const Dim& truth) {
  if (truth != 1 && has_condition_.insert(&node).second) conditions_.push_back(truth);
}

bool Walk::is_of_inputs(int symbol) const {
  const Value* binder = graph_.symbol_value(symbol);
  return binder != nullptr && binder->producer == nullptr && binder->region == graph_.root();
}

bool Walk::is_fixed(const Dim& size) const {
  // A node is not followed if it needs a symbol that data decide, unless that is the same alone.
  return !mentions(size, rows_) && !(length_ && mentions(size, *length_));
}

bool Walk::counts_rows(const Dim& size) const { return mentions(size, rows_); }

bool Walk::lacks_rows(const Dim& size) const {
  return !counts_rows(size) &&
         std::ranges::all_of(size.symbols(), [&](int symbol) { return is_of_inputs(symbol); });
}

bool Walk::may_have_rows_first(const Value* result) const {
  // A count of what data select, as of detections, equals the rows only by chance.
  const auto is_from_region = [&](int symbol) {
    const Value* binder = graph_.symbol_value(symbol);
    return binder != nullptr && binder->producer != nullptr && !binder->producer->regions.empty();
  };
  return result->rank() > 0 &&
         (counts_rows(result->dim(0)) || std::ranges::any_of(result->dim(0).symbols(), is_from_region));
}

Range Walk::range_of(const Dim& size) const {
  if (size == rows_ || is_length(size)) return Range::between(1, size == rows_ ? kMostRows : kLongest);
  return Range::between(static_cast<double>(size.bounds().low), static_cast<double>(size.bounds().high));
}

double Walk::close_score_bound(const Node& attention) {
  const auto [entry, is_new] = close_bounds_.try_emplace(&attention, kInfinity);
  // It rests on the weights alone, and so holds for any masks.
  const auto known = [&](Value* input) {
    return input == attention.inputs[3] && input->constant() != nullptr ? table(input).range().magnitude()
                                                                        : padding::Magnitudes::kLargest;
  };
  if (is_new && length_) entry->second = padding::magnitude_of_scores(attention, known, true);
  return entry->second;
}

const Walk::Finding& Walk::finding(const Value* value) {
  if (value->constant() != nullptr && !findings_.contains(value)) {
    const Cell cell{range_of_constant(*value->constant(), length_.has_value()), {}, true};
    findings_[value].table = {{}, [&](const Place& place) { return settled(cell, value->dtype(), place); }};
  }
  return findings_.at(value);
}

const Table& Walk::table(const Value* value) { return finding(value).table; }

Walk::Finding Walk::of_parameter(const Value* parameter, bool is_mask) const {
  Layout layout;
  for (int axis = 0; axis < parameter->rank(); ++axis) {
    if (parameter->dim(axis) == rows_) layout.rows.push_back({axis});
    if (is_length(parameter->dim(axis))) layout.positions.push_back({axis});
  }
  if (!fits(layout, parameter->shape()))
    return {.standing = Standing::Lost, .reason = "an input has too many axes of one size"};
  const DType dtype = parameter->dtype();
  const Range real = is_mask                      ? Range::exactly(1)
                     : length_ && is_float(dtype) ? Range::within(kLargestInput)
                                                  : Range();
  // No half float is past the limit, but for infinity.
  const Range held = dtype == DType::F16 && length_ && !is_mask ? Range::within(65504) : real;
  return {.table = {layout, [&](const Place& place) {
                      return settled({is_real(place) ? held : Range::exactly(0), {}, true}, dtype, place);
                    }}};
}

bool Walk::fits(const Layout& layout, const Dims& shape) const {
  if (layout.rows.size() > 1 || layout.positions.size() > 2) return false;
  Dims counted(shape.size(), 1);
  for (const Counter& counter : layout.rows) counted[counter.axis] = counted[counter.axis] * rows_;
  for (const Counter& counter : layout.positions)
    counted[counter.axis] = counted[counter.axis] * length_.value();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const std::optional<Dim> rest = ops::quotient(shape[axis], counted[axis]);
    if (!rest || !is_fixed(*rest)) return false;
  }
  return true;
}

std::string Walk::about(const Node& node, std::string_view what) const {
  if (node.sources.empty()) return fmt::format("a {} {}", node.op->name(), what);
  return fmt::format("the {} of node '{}' {}", node.op->name(), graph_.source_name(node.sources[0]), what);
}

Walk::Finding Walk::worst_need(const Node& node) {
  Finding worst;
  const auto note = [&](Standing standing, const std::string& reason) {
    if (standing < worst.standing || (standing == worst.standing && !worst.reason.empty())) return;
    worst.standing = standing;
    worst.reason = reason;
  };
  const Needs needs = needs_of(graph_, &node);
  for (const Value* value : needs.values) note(finding(value).standing, finding(value).reason);
  for (const int symbol : needs.symbols) {
    if (is_of_inputs(symbol)) continue;
    const Finding& binder = finding(graph_.symbol_value(symbol));
    note(binder.standing, binder.reason);
  }
  return worst;
}

/// An op that cannot be followed is trusted to keep the rows apart, but not to undo a difference. Integers
/// may differ, as they number the rows for gathers and scatters.
Walk::Finding Walk::lost(const Node& node, std::string reason) {
  for (const Value* value : needs_of(graph_, &node).values) {
    const Finding& found = finding(value);
    const bool is_integer = !is_float(value->dtype()) && value->dtype() != DType::Bool;
    if (!length_ && !is_integer && found.standing == Standing::Followed && !found.reason.empty())
      return {.standing = Standing::Mixed, .reason = found.reason};
  }
  return {.standing = Standing::Lost, .reason = std::move(reason)};
}

void Walk::note_effects(const Node& node, const Finding& worst) {
  const auto of_inputs = [&](int symbol) { return is_of_inputs(symbol); };
  if (const auto* check = node.as<Require>()) {
    const Dim& condition = check->check.condition;
    if (std::ranges::all_of(condition.symbols(), of_inputs)) return require(node, condition);
    if (worst.reason.empty() && is_fixed(condition)) return;
  } else {
    bool has_effect = node.op->has_effect();
    for (Region* region : node.regions)
      for_each_node(region, [&](const Node* inner) { has_effect |= inner->op->has_effect(); });
    if (!has_effect) return;
  }
  if (doubted_check_.empty()) doubted_check_ = about(node, "checks data that cannot be followed");
}

void Walk::visit(const Node& node) {
  poll_cancellation();
  Finding all = worst_need(node);
  note_effects(node, all);
  if (node.outputs.empty()) return;
  if (all.standing != Standing::Mixed && works_across_rows(*this, node))
    all = {.standing = Standing::Mixed, .reason = about(node, "works across the rows")};
  if (all.standing == Standing::Lost) all = lost(node, all.reason);
  const Tables tables = all.standing == Standing::Followed ? follow(*this, node) : Tables();
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const Value* output = node.outputs[i];
    Finding& found = findings_[output] = all;
    if (all.standing != Standing::Followed) continue;
    const bool is_followed =
        !tables.empty() && fits(tables[i].layout, output->shape()) &&
        (output->bindings.empty() || (tables[i].layout.is_plain() && tables[i].is_same()));
    if (!is_followed) {
      const auto* gather = node.as<ops::Gather>();
      const bool mixes = std::ranges::count(output->shape(), rows_) > 1 ||
                         (gather != nullptr && node.inputs[0]->dim(gather->axis) == rows_);
      found = mixes ? Finding{.standing = Standing::Mixed, .reason = about(node, "works across the rows")}
                    : lost(node, about(node, "cannot be followed"));
      continue;
    }
    found.table = {tables[i].layout,
                   [&](const Place& place) { return settled(tables[i][place], output->dtype(), place); }};
    if (found.table.is_same()) {
      found.reason.clear();
    } else if (found.reason.empty()) {
      found.reason =
          about(node, node.inputs.empty() || !length_ ? "depends on the batch's shape" : "reads the padding");
    }
  }
}

Verdict Walk::judge(const Value* result) {
  using enum Verdict::Kind;
  const Finding& found = finding(result);
  const bool is_lost = found.standing == Standing::Lost;
  if (is_lost && may_have_rows_first(result)) return {Unknown, found.reason};
  if (!is_lost && !found.reason.empty()) return {MayDiffer, found.reason};
  const Layout& layout = found.table.layout;
  if (is_lost || layout.rows != std::vector{Counter{0}} || result->dim(0) != rows_)
    return {MayDiffer, "the output's first axis is not that of the rows"};
  Verdict verdict;
  for (const Counter& counter : layout.positions) {
    if (!is_length(result->dim(counter.axis)))
      return {MayDiffer, "an axis of the output is a multiple of the length"};
    verdict.length_axes.push_back(counter.axis);
  }
  return doubted_check_.empty() ? verdict : Verdict{Unknown, doubted_check_};
}

std::vector<Verdict> Walk::run(const Values& masks) {
  doubted_check_.clear();
  for (const Value* parameter : graph_.root()->params)
    findings_[parameter] = of_parameter(parameter, std::ranges::count(masks, parameter) > 0);
  for (const Node* node : graph_.root()->nodes()) visit(*node);
  std::vector<Verdict> verdicts;
  for (const Value* result : graph_.root()->results()) verdicts.push_back(judge(result));
  return verdicts;
}

Prover::Prover(const Graph& graph, const Dim& rows, const std::optional<Dim>& length)
    : walk_(std::make_unique<Walk>(graph, rows, length)) {}

Prover::~Prover() = default;

std::vector<Verdict> Prover::prove(const Values& masks) { return walk_->run(masks); }

const Dims& Prover::conditions() const { return walk_->conditions(); }

void prepare(Graph& graph) {
  Rewriter rewriter(graph);
  sweep(graph);
  // Those of the pipeline that tell what a value is. The others only hide where its rows are.
  for (const auto pass :
       {widen_halves, find_quantised_products, simplify, find_activations, find_norms, find_group_norms,
        sink_transposes, simplify, fuse_attention, simplify, find_products, clear_products, fuse_epilogues}) {
    pass(rewriter);
    sweep(graph);
  }
}

}  // namespace unbent::passes::batching
