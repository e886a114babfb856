#include <algorithm>
#include <array>

#include "ir/core_ops.h"
#include "onnx/import/importer.h"
#include "onnx/import/operators/control_flow.h"

namespace unbent::onnx {
namespace {

/// Builds the If whose outputs are true of either branch.
class BranchJoiner {
 public:
  BranchJoiner(Context& c, Dim condition) : c_(c), condition_(std::move(condition)), yes_(c.b), no_(c.b) {}

  Values run() {
    const Values from_yes = c_.importer().import_subgraph(yes_.b, c_.node().graphs[0]);
    const Values from_no = c_.importer().import_subgraph(no_.b, c_.node().graphs[1]);
    Values outputs(from_yes.size());
    std::vector<size_t> yielded;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (const std::optional<Value*> outer = join_outside(from_yes[i], from_no[i])) {
        outputs[i] = *outer;
      } else {
        yield(from_yes[i], from_no[i]);
        yielded.push_back(i);
      }
    }
    if (yielded.empty() && !holds_stated_check(yes_.b.region()) && !holds_stated_check(no_.b.region()))
      return outputs;
    Graph& graph = c_.b.graph();
    graph.set_results(yes_.b.region(), yes_results_);
    graph.set_results(no_.b.region(), no_results_);
    Node* node = graph.insert(c_.b.position(), std::make_shared<If>(condition_), {}, std::move(facts_),
                              {yes_.b.region(), no_.b.region()});
    node->sources = c_.b.sources;
    for (size_t i = 0; i < yielded.size(); ++i) outputs[yielded[i]] = node->outputs[i];
    return outputs;
  }

 private:
  /// The output, if it takes no branch to compute it.
  std::optional<Value*> join_outside(Value* a, Value* b) const {
    if (a == b) return a;
    if (a == nullptr || b == nullptr) throw Undecidable{"only one branch gives an optional a value"};
    if (!a->fact.contents || !b->fact.contents || a->dtype() != b->dtype() || a->shape() != b->shape())
      return std::nullopt;
    Dims contents;
    for (size_t i = 0; i < a->fact.contents->size(); ++i) {
      const Dim& x = (*a->fact.contents)[i];
      const Dim& y = (*b->fact.contents)[i];
      if (yes_.binds(x) || no_.binds(y)) return std::nullopt;
      contents.push_back(select(condition_, x, y));
    }
    return c_.b.size_tensor(std::move(contents), a->shape(), a->dtype());
  }

  Dim join_sizes(const Dim& a, const Dim& b) {
    if (a == b) return a;
    const auto [entry, is_new] = symbols_.try_emplace({a.digest(), b.digest()});
    const int64_t low = std::clamp<int64_t>(std::min(a.bounds().low, b.bounds().low), 0, 1);
    if (is_new) entry->second = c_.b.graph().new_symbol("n", {.low = low});
    return entry->second;
  }

  void yield(Value* a, Value* b) {
    if (a->is_sequence() && b->is_sequence()) {
      a = retype_if_empty(yes_.b, a, b->dtype());
      b = retype_if_empty(no_.b, b, a->dtype());
    }
    if (a->dtype() != b->dtype() || a->rank() != b->rank() || a->is_sequence() != b->is_sequence()) {
      throw Undecidable{fmt::format("its branches give {} and {}", to_string(a->fact), to_string(b->fact))};
    }
    Fact& fact = facts_.emplace_back(Fact{.dtype = a->dtype()});
    for (int axis = 0; axis < a->rank(); ++axis) fact.shape.push_back(join_sizes(a->dim(axis), b->dim(axis)));
    if (a->fact.elements && b->fact.elements) {
      fact.elements = join(yes_.seen_outside(*a->fact.elements), no_.seen_outside(*b->fact.elements));
    }
    yes_results_.push_back(a);
    no_results_.push_back(b);
  }

  Context& c_;
  Dim condition_;
  Subregion yes_;
  Subregion no_;
  Values yes_results_;
  Values no_results_;
  Facts facts_;
  std::map<std::array<Digest, 2>, Dim> symbols_;
};

}  // namespace

void import_if(Context& c) {
  const Dim condition = import_truth(c, c.input(0));
  // A branch that cannot be imported, or not together with the other, matters only if it is taken.
  std::string obstacle;
  try {
    if (!condition.is_constant()) return c.set_outputs(BranchJoiner(c, condition).run());
  } catch (const Undecidable& undecidable) {
    obstacle = undecidable.reason;
  } catch (const Error& error) {
    obstacle = error.what();
  }
  bool taken = false;
  try {
    taken = c.decide(condition);
  } catch (const Undecidable&) {
    throw Undecidable{obstacle};
  }
  c.set_outputs(c.importer().import_subgraph(c.b, c.node().graphs[taken ? 0 : 1]));
}

Dim import_truth(const Context& c, Value* condition) {
  if (condition == nullptr || condition->is_sequence() || condition->dtype() != DType::Bool) {
    fail("a condition must be a bool, found {}",
         condition != nullptr ? to_string(condition->fact) : "nothing");
  }
  return c.size(condition);
}

}  // namespace unbent::onnx
