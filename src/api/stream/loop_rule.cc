// A Loop that steps along time is a scan: it can stop after any iteration and go on from its states.

#include <algorithm>

#include "api/stream/fragment.h"
#include "api/stream/rules.h"
#include "ir/core_ops.h"
#include "ops/build.h"
#include "ops/sequences.h"
#include "ops/views.h"

namespace unbent::stream {
namespace {

class Scan {
 public:
  Scan(const Timeline& timeline, const Node& node)
      : timeline_(timeline), node_(node), loop_(*node.as<Loop>()), body_(*node.regions[0]) {}

  Rule analyse() const {
    const Clock& clock = timeline_.clock();
    if (clock.growth(loop_.trips) <= 0 || clock.settled(loop_.enter) != 1 || loop_.repeat != 1) {
      refuse("it must run once for each frame, and not stop early");
    }
    Rule rule{.steps = max(loop_.trips, 0)};
    for (size_t state = 0; state < node_.inputs.size(); ++state) add_state(state, rule);
    rule.initial.push_back(no_steps(timeline_.graph()));
    for (const Node* inner : body_.nodes()) {
      if (const std::optional<Read> read = frame_read_by(*inner)) {
        rule.reads.push_back(*read);
      } else if (!is_range_check(*inner)) {
        expect_own_work(*inner);
      }
    }
    for (const Value* result : body_.results()) {
      if (timeline_.timing(result) != Timing::Static) refuse("a state takes the whole input");
    }
    return rule;
  }

  Values build(Fragment& f, const Values& frames, Values& states) const {
    Graph& graph = f.b.graph();
    f.prepare_for(node_);
    const Dim steps = f.steps();
    const Dim earlier = count_steps(f, states.back());
    Values inputs;
    Facts facts;
    for (size_t i = 0, state = 0; i < node_.inputs.size(); ++i) {
      Value* input = collects(i) ? f.copy(node_.inputs[i]) : states[state++];
      // A loop takes the scalars that it follows as sizes.
      const bool is_followed = body_.params[i]->fact.contents.has_value();
      inputs.push_back(is_followed ? f.b.size_tensor(f.b.contents_of(input), input->shape(), input->dtype())
                                   : input);
      facts.push_back(node_.outputs[i]->fact);
    }
    const Dim step = graph.new_symbol("step");
    Region* body = copy_body(f, frames, step, earlier);
    Node* loop = graph.insert(f.b.position(), std::make_shared<Loop>(step, steps, 1, 1), inputs,
                              std::move(facts), {body});
    loop->sources = f.b.sources;
    Values outputs = loop->outputs;
    for (size_t i = 0, state = 0; i < outputs.size(); ++i) {
      if (collects(i)) {
        outputs[i] = f.b.add(ops::SequenceConcat(0, /*stack=*/true), {outputs[i]});
      } else {
        states[state++] = outputs[i];
      }
    }
    return outputs;
  }

 private:
  [[noreturn]] void refuse(std::string_view reason) const { timeline_.refuse(node_, reason); }

  bool collects(size_t state) const { return node_.inputs[state]->is_sequence(); }

  void add_state(size_t state, Rule& rule) const {
    const Value* param = body_.params[state];
    if (!collects(state)) {
      if (param->shape() != node_.inputs[state]->shape()) refuse("a state changes its shape");
      rule.outputs.push_back({.state = static_cast<int>(rule.initial.size())});
      rule.initial.push_back(node_.inputs[state]);
      return;
    }
    const Value* result = body_.results()[state];
    const auto* insert = result->made_by<ops::SequenceInsert>();
    const bool appends = insert != nullptr && insert->position == param->dim(0) &&
                         param->users == std::vector{result->producer} && result->users.size() == 1;
    if (!appends || node_.inputs[state]->dim(0) != 0 ||
        timeline_.timing(node_.inputs[state]) != Timing::Static) {
      refuse("a sequence must start empty, and only gain one element at each step");
    }
    rule.outputs.push_back({.axis = 0});
  }

  std::optional<Read> frame_read_by(const Node& inner) const {
    const auto* slice = inner.as<ops::Slice>();
    if (slice == nullptr || timeline_.timing(inner.inputs[0]) != Timing::Timed) return std::nullopt;
    const Dim offset = slice->start - loop_.iteration;
    if (slice->axis != timeline_.track(inner.inputs[0]).axis || slice->count != 1 || !offset.is_constant() ||
        offset.value() < 0) {
      refuse("each step must read the frame at its own number, or a fixed number of frames ahead");
    }
    return Read{.source = inner.inputs[0], .skip = offset.value()};
  }

  /// That a frame is there, which is so whenever a step runs.
  bool is_range_check(const Node& inner) const {
    const auto* require = inner.as<Require>();
    return require != nullptr && timeline_.clock().affects(require->check.condition);
  }

  /// Nothing else may see the input, its length, or how much has been collected in the chunk.
  void expect_own_work(const Node& inner) const {
    const Needs needs = needs_of(timeline_.graph(), &inner);
    for (const Value* value : needs.values) {
      if (timeline_.timing(value) != Timing::Static) refuse("a step reads more of the input than one frame");
    }
    for (const int symbol : needs.symbols) {
      const Value* binder = timeline_.graph().symbol_value(symbol);
      if (binder == nullptr) continue;
      const bool counts_collected =
          binder->is_sequence() && binder->region == &body_ && binder->producer == nullptr;
      const bool is_append =
          inner.as<ops::SequenceInsert>() != nullptr && inner.inputs[0]->producer == nullptr;
      if (timeline_.symbol_timing(symbol) != Timing::Static || (counts_collected && !is_append)) {
        refuse("a step depends on the length of the whole input");
      }
    }
  }

  /// The loop's own symbol goes on counting from chunk to chunk, while `step` counts in one.
  Region* copy_body(Fragment& f, const Values& frames, const Dim& step, const Dim& earlier) const {
    Graph& graph = f.b.graph();
    Region* body = graph.new_region(graph.root());
    graph.bind_iteration(step, body);
    for (const Value* param : body_.params) f.match(param, graph.add_param(body, param->fact));
    Builder b(graph, body);
    b.sources = f.b.sources;
    Value* number = ops::size_value(b, earlier + step);
    graph.insert(body->yield, std::make_shared<ReadSizes>(), {number},
                 {{.dtype = DType::I64, .contents = Dims{loop_.iteration}}});
    auto next = frames.begin();
    for (const Node* inner : body_.nodes()) {
      if (const std::optional<Read> read = frame_read_by(*inner)) {
        f.match(inner->output(), ops::slice(b, *next++, timeline_.track(read->source).axis, step, 1));
      } else if (!is_range_check(*inner)) {
        f.copy_node(*inner, body);
      }
    }
    Values results;
    for (const Value* result : body_.results()) results.push_back(f.matched(result));
    graph.set_results(body, results);
    return body;
  }

  const Timeline& timeline_;
  const Node& node_;
  const Loop& loop_;
  const Region& body_;
};

}  // namespace

Rule loop_rule(Timeline& timeline, Node& node) {
  const Scan scan(timeline, node);
  Rule rule = scan.analyse();
  rule.build = [scan](Fragment& f, const Values& frames, Values& states) {
    return scan.build(f, frames, states);
  };
  return rule;
}

}  // namespace unbent::stream
