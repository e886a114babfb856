#include <algorithm>

#include "ir/core_ops.h"
#include "onnx/import/importer.h"
#include "onnx/import/operators/control_flow.h"
#include "ops/build.h"
#include "ops/sequences.h"

namespace unbent::onnx {
namespace {

/// The iteration and the condition come before the states among a Loop's inputs and its body's.
constexpr size_t kFirstState = 2;

class LoopImporter {
 public:
  LoopImporter(Context& c, Dim trips, Dim enter)
      : c_(c),
        importer_(c.importer()),
        source_(c.node().graphs.front()),
        trips_(std::move(trips)),
        enter_(std::move(enter)) {}

  void run() {
    LoopStates states(c_.b, find_carried_states(), importer_.generalisations(c_.node()));
    while (!try_pass(states)) continue;
  }

 private:
  size_t state_count() const { return source_.inputs.size() - kFirstState; }

  /// A state that the body hands back untouched, and an empty optional, need no carrying.
  Values find_carried_states() {
    Values initial;
    for (size_t state = 0; state < state_count(); ++state) {
      Value* value = c_.any_input(kFirstState + state);
      const ValueId inside = source_.inputs[kFirstState + state].id;
      if (value == nullptr || source_.outputs[1 + state].id == inside) {
        importer_.bind(inside, value);
        c_.set_output(state, value);
      } else {
        carried_.push_back(state);
        initial.push_back(value);
      }
    }
    return initial;
  }

  void bind_scalar(Builder& b, const Port& port, const Dim& value, DType dtype) {
    const bool is_vector = port.declared.shape && port.declared.shape->size() == 1;
    importer_.bind(port.id, b.size_tensor({value}, is_vector ? Dims{1} : Dims{}, dtype));
  }

  Values import_body(const Subregion& body, const Dim& iteration) {
    const auto leave = [](Dims* left) { left->pop_back(); };
    importer_.iterations_left.push_back(trips_ - 1 - iteration);
    const std::unique_ptr<Dims, decltype(leave)> inside(&importer_.iterations_left);
    return importer_.import_subgraph(body.b, source_);
  }

  bool try_pass(LoopStates& states) {
    Subregion body(c_.b);
    const Dim iteration = c_.b.graph().new_symbol("i", {0, std::max<int64_t>(trips_.bounds().high, 1) - 1});
    c_.b.graph().bind_iteration(iteration, body.b.region());
    bind_scalar(body.b, source_.inputs[0], iteration, DType::I64);
    bind_scalar(body.b, source_.inputs[1], 1, DType::Bool);
    const Values& params = states.assume(body);
    for (size_t i = 0; i < params.size(); ++i)
      importer_.bind(source_.inputs[kFirstState + carried_[i]].id, params[i]);

    const Values outputs = import_body(body, iteration);
    for (size_t state = 0; state < state_count(); ++state) {
      if (!c_.has_input(kFirstState + state) && outputs[1 + state] != nullptr)
        throw Undecidable{"an optional state gains a value"};
    }
    Values results;
    for (const size_t state : carried_) results.push_back(outputs[1 + state]);
    if (!states.confirm(body, results)) return false;

    const Dim repeat = import_truth(Context(importer_, body.b, c_.node()), outputs.front());
    add_loop(body, Loop(iteration, trips_, enter_, repeat), states, std::move(results),
             std::span(outputs).subspan(1 + state_count()));
    return true;
  }

  /// Each scan output is one more state: a sequence that grows by an element.
  void add_loop(Subregion& body, const Loop& loop, const LoopStates& states, Values results,
                std::span<Value* const> scanned) {
    Graph& graph = c_.b.graph();
    Values inputs = states.initial();
    Facts facts = states.facts();
    const Dim before = scanned.empty() ? Dim() : graph.new_symbol("n");
    const Dim after = scanned.empty() ? Dim() : graph.new_symbol("n");
    for (Value* element : scanned) {
      if (element == nullptr || element->is_sequence()) fail("a scan output must be a tensor");
      const Elements elements =
          body.seen_outside({Elements::Rank::Known, {element->shape().begin(), element->shape().end()}});
      Value* param = graph.add_param(body.b.region(),
                                     {.dtype = element->dtype(), .shape = {before}, .elements = elements});
      inputs.push_back(c_.b.add(ops::MakeSequence(element->dtype()), {}));
      results.push_back(body.b.add(ops::SequenceInsert(before), {param, element}));
      facts.push_back({.dtype = element->dtype(), .shape = {after}, .elements = elements});
    }
    if (results.empty() && !holds_stated_check(body.b.region())) return;
    graph.set_results(body.b.region(), results);
    Node* node = graph.insert(c_.b.position(), std::make_shared<Loop>(loop), inputs, std::move(facts),
                              {body.b.region()});
    node->sources = c_.b.sources;
    for (size_t i = 0; i < carried_.size(); ++i) c_.set_output(carried_[i], node->outputs[i]);
    for (size_t i = 0; i < scanned.size(); ++i)
      c_.set_output(state_count() + i, stack(loop, node->outputs[carried_.size() + i]));
  }

  Value* stack(const Loop& loop, Value* sequence) const {
    Value* stacked = c_.b.add(ops::SequenceConcat(0, /*stack=*/true), {sequence});
    if (loop.enter != 1 || loop.repeat != 1) return stacked;
    Dims shape = stacked->shape();
    shape.front() = max(loop.trips, 0);
    return ops::reshape(c_.b, stacked, std::move(shape));
  }

  Context& c_;
  Importer& importer_;
  const SourceGraph& source_;
  Dim trips_;
  Dim enter_;
  std::vector<size_t> carried_;
};

}  // namespace

void import_loop(Context& c) {
  LoopImporter loop(c, c.has_input(0) ? c.size(c.input(0)) : INT64_MAX,
                    c.has_input(1) ? import_truth(c, c.input(1)) : 1);
  try {
    loop.run();
  } catch (const Error& error) {
    // The body may never run, or never with what was assumed of it.
    throw Undecidable{error.what()};
  }
}

}  // namespace unbent::onnx
