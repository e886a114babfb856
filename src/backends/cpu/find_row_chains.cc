#include <algorithm>
#include <unordered_set>

#include "backends/cpu/group_nodes.h"
#include "backends/cpu/row_chain.h"
#include "ops/linear.h"
#include "ops/views.h"
#include "passes/variance.h"

namespace unbent::cpu {
namespace {

/// With fewer rows, threads share each product's columns instead.
constexpr int64_t kFewestRows = 32;

std::span<const Dim> leading(const Value* value) {
  return std::span(value->shape()).first(std::max(value->rank() - 1, 0));
}

/// With more rows, bands would be mostly overlap.
constexpr int64_t kTallestWindow = 7;

int64_t row_bytes(const Value* value) {
  return value->dim(-1).value() * static_cast<int64_t>(size_of(value->dtype()));
}

bool has_fixed_width(const Value* value) { return value->dim(-1).is_constant() && value->dim(-1) != 0; }

bool has_rows(const Value* value) {
  const DType dtype = value->dtype();
  return !value->is_sequence() &&
         (dtype == DType::F32 || dtype == DType::F16 || dtype == DType::U8 || dtype == DType::I8) &&
         value->rank() >= 2 && has_fixed_width(value);
}

/// Whether each row of the output comes from that row of this input.
bool has_a_row_for_each(const Node& node, size_t input) {
  for (int axis = 0; axis + 1 < node.output()->rank(); ++axis) {
    if (node.op->input_axis(node.inputs, input, axis) != axis) return false;
  }
  return std::ranges::equal(leading(node.inputs[input]), leading(node.output()));
}

bool is_same_for_all_rows(const Node& node, size_t input) {
  for (int axis = 0; axis + 1 < node.output()->rank(); ++axis) {
    const int along = node.op->input_axis(node.inputs, input, axis);
    if (along == Op::kMixed || (along != Op::kUnrelated && node.inputs[input]->dim(along) != 1)) return false;
  }
  return true;
}

/// The op says whether rows can be computed apart, and its lowering whether the kernel can do so.
bool is_row_wise(const Node& node) {
  if (node.outputs.size() != 1 || !has_rows(node.output()) || !takes_tiles(node)) return false;
  for (size_t i = slides(node) ? 1 : 0; i < node.inputs.size(); ++i) {
    const bool fits =
        has_a_row_for_each(node, i) ? has_fixed_width(node.inputs[i]) : is_same_for_all_rows(node, i);
    if (!fits) return false;
  }
  return true;
}

class Chains {
 public:
  Chains(passes::Rewriter& rewriter, const passes::Variance& variance)
      : rewriter_(rewriter), variance_(variance) {}

  void find_in(const Region* region) {
    for (Node* node : region->nodes()) {
      const Values used = node->regions.empty() ? node->inputs : needs_of(rewriter_.graph(), node).values;
      const bool row_wise = is_row_wise(*node) && variance_.varies(node->output());
      int joined = row_wise && slides(*node) ? chain_to_band(*node) : -1;
      if (joined < 0) joined = chain_to_join(*node, row_wise);
      for (const Value* input : used) {
        if (const int chain = chain_of(input); chain >= 0 && chain != joined) close(chain);
      }
      if (joined < 0 && !row_wise) continue;
      if (joined < 0) joined = static_cast<int>(open_.size());
      open_.resize(std::max<size_t>(open_.size(), joined + 1));
      open_[joined].push_back(node);
      chains_[node->output()] = joined;
    }
    for (int chain = 0; chain < std::ssize(open_); ++chain) close(chain);
  }

 private:
  int chain_of(const Value* value) const {
    const auto found = chains_.find(value);
    return found == chains_.end() || open_[found->second].empty() ? -1 : found->second;
  }

  /// Or -1. The latest chain that it can join is the one whose rows are still in cache.
  int chain_to_join(const Node& node, bool row_wise) const {
    if (node.as<ops::Reshape>() != nullptr) {
      const int chain = chain_of(node.inputs[0]);
      if (chain < 0 || !has_rows(node.output()) || node.checked) return -1;
      return node.output()->dim(-1) == node.inputs[0]->dim(-1) ? chain : -1;
    }
    if (!row_wise) return -1;
    std::unordered_set<int> barred;
    if (slides(node)) barred.insert(chain_of(node.inputs[0]));
    for (const Value* input : node.inputs) {
      if (chain_of(input) >= 0 && !follows_rows(node, input)) barred.insert(chain_of(input));
    }
    int latest = -1;
    for (const Value* input : node.inputs) {
      if (!barred.contains(chain_of(input))) latest = std::max(latest, chain_of(input));
    }
    return latest;
  }

  /// For a node that slides over a large image: the chain that should make that image a band at a time, or
  /// -1. It starts where the rows last widen, so what goes through memory is narrow.
  int chain_to_band(const Node& node) {
    constexpr int64_t kBytesInCache = 1 << 19;
    const Value* image = node.inputs[0];
    const int chain = chain_of(image);
    // Bytes cost so little to move that bands measured slower.
    if (chain < 0 || image->dtype() != DType::F32 || image->users.size() != 1 ||
        image->producer->op->is_view() || open_[chain].back() != image->producer)
      return -1;
    const int64_t pixels = product(leading(image).subspan(1)).bounds().high;
    if (pixels < kBytesInCache / row_bytes(image) || node.op->window_along(1)->span() > kTallestWindow)
      return -1;
    if (std::ranges::any_of(std::span(node.inputs).subspan(1),
                            [&](const Value* input) { return chain_of(input) == chain; }))
      return -1;

    std::vector<Node*>& nodes = open_[chain];
    auto first = nodes.end();
    const auto widens = [](const Node* each) {
      return ops::as_product(*each->op) != nullptr && row_bytes(each->output()) > row_bytes(each->inputs[0]);
    };
    const auto stays_inside = [&](const Node* each) {
      return std::ranges::all_of(each->output()->users, [&](const Node* user) {
        return user == &node || std::find(first, nodes.end(), user) != nodes.end();
      });
    };
    do {
      --first;
      // A chain has one band.
      if (!stays_inside(*first) || (first == nodes.begin() ? !widens(*first) : slides(**first))) return -1;
    } while (!widens(*first));
    if (first == nodes.begin()) return chain;
    std::vector<Node*> tail(first, nodes.end());
    nodes.erase(first, nodes.end());
    close(chain);
    for (const Node* moved : tail) chains_[moved->output()] = static_cast<int>(open_.size());
    open_.push_back(std::move(tail));
    return static_cast<int>(open_.size()) - 1;
  }

  static bool is_worth_it(const std::vector<Node*>& nodes) {
    const auto works = [](const Node* node) { return !node->op->is_view(); };
    const auto multiplies = [](const Node* node) { return ops::as_product(*node->op) != nullptr; };
    return std::ranges::count_if(nodes, works) > 1 && std::ranges::any_of(nodes, multiplies) &&
           product(leading(nodes[0]->output())).bounds().high >= kFewestRows;
  }

  void close(int chain) {
    std::vector<Node*> nodes = std::exchange(open_[chain], {});
    if (nodes.empty() || !is_worth_it(nodes) || !rewriter_.admit("chain rows", *nodes[0])) return;
    group_nodes(rewriter_.graph(), nodes, "row tiles");
  }

  passes::Rewriter& rewriter_;
  const passes::Variance& variance_;
  /// The nodes of each chain, until it is closed.
  std::vector<std::vector<Node*>> open_;
  std::map<const Value*, int> chains_;
};

}  // namespace

bool slides(const Node& node) {
  for (int axis = 0; axis < node.output()->rank(); ++axis) {
    if (node.op->window_along(axis)) return true;
  }
  return false;
}

bool follows_rows(const Node& node, const Value* input) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] == input && has_a_row_for_each(node, i)) return true;
  }
  return false;
}

void find_row_chains(passes::Rewriter& rewriter) {
  const passes::Variance variance(rewriter.graph());
  std::vector<const Region*> regions{rewriter.graph().root()};
  for_each_node(rewriter.graph().root(), [&](const Node* node) {
    regions.insert(regions.end(), node->regions.begin(), node->regions.end());
  });
  for (const Region* region : regions) Chains(rewriter, variance).find_in(region);
}

}  // namespace unbent::cpu
