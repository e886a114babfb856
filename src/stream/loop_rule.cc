// A Loop that steps along time is a scan: it can stop after any iteration and go on from its states.

#include <algorithm>

#include "ir/core_ops.h"
#include "ops/build.h"
#include "ops/movement.h"
#include "ops/sequences.h"
#include "ops/views.h"
#include "stream/rules.h"

namespace unbent::stream {
namespace {

/// A state that gains one frame at each step: a sequence, or a tensor that grows by Concat.
struct Collection {
  size_t state = 0;
  int axis = 0;
  const Node* append = nullptr;
  /// The frames that it starts with. Steps may look back as far.
  int64_t lead = 0;
  /// If they do: the place of the latest frames among the rule's states.
  int recent = -1;
};

/// Gives a symbol of the source a value in a fragment, unless it has one.
void bind(Builder& b, const Dim& symbol, const Dim& value) {
  if (symbol.kind() != Dim::Kind::Symbol || b.graph().symbol_region(symbol.symbol_id()) != nullptr) return;
  b.graph().insert(b.position(), std::make_shared<ReadSizes>(), {ops::size_value(b, value)},
                   {{.dtype = DType::I64, .contents = Dims{symbol}}});
}

class Scan {
 public:
  Scan(Timeline& timeline, Node& node)
      : timeline_(timeline), node_(node), loop_(*node.as<Loop>()), body_(*node.regions[0]) {}

  Rule analyse() {
    const Clock& clock = timeline_.clock();
    if (clock.growth(loop_.trips) <= 0 || clock.settled(loop_.enter) != 1 || loop_.repeat != 1) {
      refuse("it must run once for each frame, and not stop early");
    }
    Rule rule{.steps = max(loop_.trips, 0)};
    for (size_t state = 0; state < node_.inputs.size(); ++state) add_state(state, rule);
    for (Collection& collection : collections_) {
      if (body_.params[collection.state]->users.size() == 1) continue;
      collection.recent = static_cast<int>(rule.initial.size());
      rule.initial.push_back(node_.inputs[collection.state]);
    }
    rule.initial.push_back(no_steps(timeline_.graph()));
    for (const Node* inner : body_.nodes()) {
      if (const std::optional<Read> read = frame_read_by(*inner)) {
        rule.reads.push_back(*read);
      } else if (const Collection* collection = collection_used_by(*inner)) {
        if (inner == collection->append) {
          expect_static(inner->inputs[1]);
        } else {
          place_among_recent(*inner, *collection);
        }
      } else if (!is_range_check(*inner)) {
        expect_own_work(*inner);
      }
    }
    for (const Value* result : body_.results()) expect_static(result);
    return rule;
  }

  /// The new loop's states are those of the rule but the last, and then a sequence for each collection.
  Values build(Fragment& f, const Values& frames, Values& states) const {
    Graph& graph = f.b.graph();
    f.prepare_for(node_);
    const Dim steps = f.steps();
    const Dim earlier = count_steps(f, states.back());
    Region* body = graph.new_region(graph.root());
    Values inputs;
    Facts facts;
    const auto add = [&](Value* input, Fact inside, Fact after) {
      inputs.push_back(input);
      facts.push_back(std::move(after));
      return graph.add_param(body, std::move(inside));
    };
    for (const size_t state : carried_) {
      const Value* param = body_.params[state];
      Value* input = states[inputs.size()];
      // A loop takes the scalars that it follows as sizes.
      if (param->fact.contents)
        input = f.b.size_tensor(f.b.contents_of(input), input->shape(), input->dtype());
      f.copier.match(param, add(input, param->fact, node_.outputs[state]->fact));
    }
    while (inputs.size() + 1 < states.size()) {
      Value* recent = states[inputs.size()];
      add(recent, {recent->dtype(), recent->shape()}, {recent->dtype(), recent->shape()});
    }
    const size_t first_list = inputs.size();
    for (const Collection& collection : collections_) {
      const Track& track = track_of(collection);
      const Elements elements{Elements::Rank::Known, {track.frame.begin(), track.frame.end()}};
      add(f.b.add(ops::MakeSequence(track.dtype), {}), {track.dtype, {graph.new_symbol("n")}, {}, elements},
          {track.dtype, {graph.new_symbol("n")}, {}, elements});
    }

    const Dim step = graph.new_symbol("step");
    graph.bind_iteration(step, body);
    Builder b(graph, body);
    b.sources = f.b.sources;
    copy_body(f, b, frames, step, earlier);
    graph.set_results(body, results_in(f, b, first_list));
    Node* loop = graph.insert(f.b.position(), std::make_shared<Loop>(step, steps, 1, 1), inputs,
                              std::move(facts), {body});
    loop->sources = f.b.sources;
    std::copy_n(loop->outputs.begin(), first_list, states.begin());
    Values outputs(node_.outputs.size());
    for (size_t list = first_list; const Collection& collection : collections_)
      outputs[collection.state] =
          f.b.add(ops::SequenceConcat(collection.axis, false), {loop->outputs[list++]});
    return outputs;
  }

 private:
  [[noreturn]] void refuse(std::string_view reason) const { timeline_.refuse(node_, reason); }

  void expect_static(const Value* value) const {
    if (timeline_.timing(value) != Timing::Static) refuse("a step reads more of the input than one frame");
  }

  const Track& track_of(const Collection& collection) const {
    return timeline_.track(node_.outputs[collection.state]);
  }

  std::optional<Collection> find_collection(size_t state) const {
    const Value* param = body_.params[state];
    const Value* result = body_.results()[state];
    const Node* append = result->producer;
    if (append == nullptr || append->parent != &body_ || append->inputs.size() != 2 ||
        append->inputs[0] != param || append->inputs[1] == param || result->users.size() != 1) {
      return std::nullopt;
    }
    const auto* insert = append->as<ops::SequenceInsert>();
    const auto* concat = append->as<ops::Concat>();
    const bool appends = insert != nullptr ? insert->position == param->dim(0) && param->users.size() == 1
                                           : concat != nullptr && append->inputs[1]->dim(concat->axis) == 1;
    if (!appends) return std::nullopt;
    const int axis = concat != nullptr ? concat->axis : 0;
    const Dim& lead = node_.inputs[state]->dim(axis);
    if (!lead.is_constant()) return std::nullopt;
    return Collection{state, axis, append, lead.value()};
  }

  void add_state(size_t state, Rule& rule) {
    Value* initial = node_.inputs[state];
    if (timeline_.timing(initial) != Timing::Static) refuse("its first state depends on the streamed input");
    if (const std::optional<Collection> collection = find_collection(state)) {
      Builder b(timeline_.graph(), &node_);
      Value* prefix = collection->lead > 0 ? initial : nullptr;
      if (prefix != nullptr && prefix->is_sequence()) prefix = b.add(ops::SequenceConcat(0, true), {prefix});
      rule.outputs.push_back({.axis = collection->axis, .prefix = prefix});
      return collections_.push_back(*collection);
    }
    if (initial->is_sequence()) refuse("a sequence may only gain one element at each step");
    if (body_.params[state]->shape() != initial->shape()) refuse("a state changes its shape");
    rule.outputs.push_back({.state = static_cast<int>(rule.initial.size())});
    rule.initial.push_back(initial);
    carried_.push_back(state);
  }

  std::optional<Read> frame_read_by(const Node& inner) const {
    const auto* slice = inner.as<ops::Slice>();
    if (slice == nullptr || timeline_.timing(inner.inputs[0]) != Timing::Timed) return std::nullopt;
    const std::optional<Pace> pace = pace_of(node_, slice->start);
    if (slice->axis != timeline_.track(inner.inputs[0]).axis || !slice->count.is_constant() ||
        slice->step != 1 || !pace)
      refuse("each step must read a fixed number of frames, a fixed way on from those of the last");
    return Read{inner.inputs[0], slice->count.value(), pace->stride, pace->first};
  }

  const Collection* collection_used_by(const Node& inner) const {
    const Values used = needs_of(timeline_.graph(), &inner).values;
    const auto found = std::ranges::find_if(collections_, [&](const Collection& collection) {
      return std::ranges::count(used, body_.params[collection.state]) > 0;
    });
    return found != collections_.end() ? &*found : nullptr;
  }

  /// Before step i, the latest frames are those from i on.
  int64_t place_among_recent(const Node& inner, const Collection& collection) const {
    const auto* slice = inner.as<ops::Slice>();
    if (slice != nullptr && slice->axis == collection.axis && slice->count == 1) {
      const Dim& length = body_.params[collection.state]->dim(collection.axis);
      const std::optional<Pace> pace = pace_of(node_, slice->start);
      Dim place = pace && pace->stride == 1 ? pace->first : -1;
      if (!pace && !timeline_.clock().affects(length)) place = slice->start - length + collection.lead;
      if (place.is_constant() && place.value() >= 0 && place.value() < collection.lead) return place.value();
    }
    refuse("a step may look back at single results only, as far as the loop was given first ones");
  }

  /// That a frame is there, which is so whenever a step runs.
  bool is_range_check(const Node& inner) const {
    const auto* require = inner.as<Require>();
    return require != nullptr && timeline_.clock().affects(require->check.condition);
  }

  /// Nothing else may see the input or its length.
  void expect_own_work(const Node& inner) const {
    const Needs needs = needs_of(timeline_.graph(), &inner);
    for (const Value* value : needs.values) expect_static(value);
    for (const int symbol : needs.symbols) {
      if (timeline_.graph().symbol_value(symbol) != nullptr &&
          timeline_.symbol_timing(symbol) != Timing::Static)
        refuse("a step depends on the length of the whole input");
    }
  }

  /// The loop's own symbols go on counting from chunk to chunk, while `step` counts in one.
  void copy_body(Fragment& f, Builder& b, const Values& frames, const Dim& step, const Dim& earlier) const {
    bind(b, loop_.iteration, earlier + step);
    for (const Collection& collection : collections_) {
      const Dim& length = body_.params[collection.state]->dim(collection.axis);
      if (!timeline_.clock().affects(length)) bind(b, length, earlier + step + collection.lead);
    }
    auto next = frames.begin();
    for (const Node* inner : body_.nodes()) {
      if (const std::optional<Read> read = frame_read_by(*inner)) {
        f.copier.match(inner->output(), ops::slice(b, *next++, timeline_.track(read->source).axis,
                                                   step * read->stride, read->size));
      } else if (const Collection* collection = collection_used_by(*inner)) {
        if (inner == collection->append) continue;
        f.copier.match(inner->output(),
                       ops::slice(b, b.region()->params[collection->recent], collection->axis,
                                  place_among_recent(*inner, *collection), 1));
      } else if (!is_range_check(*inner)) {
        f.copier.copy(*inner, b.region());
      }
    }
  }

  Values results_in(Fragment& f, Builder& b, size_t first_list) const {
    Values results = b.region()->params;
    for (size_t i = 0; i < carried_.size(); ++i) results[i] = f.copier.matched(body_.results()[carried_[i]]);
    for (size_t place = first_list; const Collection& collection : collections_) {
      Value* frame =
          ops::reshape(b, f.copier.matched(collection.append->inputs[1]), track_of(collection).dims(1));
      Value*& list = results[place++];
      list = b.add(ops::SequenceInsert(list->dim(0)), {list, frame});
      if (collection.recent < 0) continue;
      Value*& recent = results[collection.recent];
      recent = ops::slice(b, ops::concat(b, {recent, frame}, collection.axis), collection.axis, 1,
                          collection.lead);
    }
    return results;
  }

  Timeline& timeline_;
  Node& node_;
  const Loop& loop_;
  const Region& body_;
  std::vector<size_t> carried_;
  std::vector<Collection> collections_;
};

}  // namespace

Rule loop_rule(Timeline& timeline, Node& node) {
  Scan scan(timeline, node);
  Rule rule = scan.analyse();
  rule.build = [scan](Fragment& f, const Values& frames, Values& states) {
    return scan.build(f, frames, states);
  };
  return rule;
}

}  // namespace unbent::stream
