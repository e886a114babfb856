#include "stream/plan.h"

#include <algorithm>

#include "ops/build.h"
#include "passes/jumps.h"

namespace unbent::stream {
namespace {

class Planner {
 public:
  Planner(const Timeline& timeline, const Compiler& compiler)
      : timeline_(timeline),
        compiler_(compiler),
        root_(*timeline.graph().root()),
        plan_{timeline.clock(), timeline.checks(), outline_of(timeline)} {}

  Plan run(std::span<const int> inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Value* param = root_.params[i];
      if (timeline_.timing(param) == Timing::Timed) {
        plan_.input_channels[inputs[i]] = channel_of(param);
      } else {
        holdings_[param] = {Argument::Kind::Input, inputs[i]};
      }
    }
    for (const std::vector<const Node*>& nodes : group_nodes()) add_segment(nodes);
    Values untimed;
    for (int i = 0; i < std::ssize(root_.results()); ++i) {
      Value* output = root_.results()[i];
      timeline_.timing(output) == Timing::Timed ? plan_.channels[channel_of(output)].outputs.push_back(i)
                                                : untimed.push_back(output);
    }
    plan_.end = compile_values(untimed);
    return std::move(plan_);
  }

 private:
  /// A node joins its readers if they are all in one segment and in step with it. Then no frame is
  /// held back by another that it does not need.
  std::vector<std::vector<const Node*>> group_nodes() {
    // The last node of the segment that reads each value, or null if the value must be handed over.
    std::map<const Value*, const Node*> readers;
    const auto note = [&](const Value* value, const Node* last) {
      const auto [entry, is_new] = readers.emplace(value, last);
      if (!is_new && entry->second != last) entry->second = nullptr;
    };
    for (const Value* output : root_.results()) note(output, nullptr);
    std::map<int64_t, std::vector<const Node*>> groups;
    const std::vector<const Node*>& nodes = timeline_.timed_nodes();
    for (size_t i = nodes.size(); i-- > 0;) {
      const Node* node = nodes[i];
      std::set<const Node*> lasts;
      for (const Value* output : node->outputs) {
        if (timeline_.timing(output) == Timing::Timed && readers.contains(output))
          lasts.insert(readers[output]);
      }
      const Rule& rule = timeline_.rule(node);
      const bool joins = lasts.size() == 1 && *lasts.begin() != nullptr && rule.frames_per_step == 1 &&
                         std::ranges::none_of(rule.outputs, &Rule::Output::prefix);
      const Node* last = joins ? *lasts.begin() : node;
      groups[last->order].push_back(node);
      for (const Read& read : rule.reads) note(read.source, read.in_step ? last : nullptr);
    }
    for (const auto& [value, last] : readers) read_values_.insert(value);
    std::vector<std::vector<const Node*>> segments;
    segments.reserve(groups.size());
    for (const auto& [order, members] : groups) segments.emplace_back(members.rbegin(), members.rend());
    return segments;
  }

  int channel_of(const Value* value) {
    const auto [entry, is_new] = channels_.emplace(value, plan_.channels.size());
    if (is_new) plan_.channels.push_back({timeline_.track(value)});
    return entry->second;
  }

  int add_state(Segment& segment, Value* first) {
    if (first == nullptr) return -1;
    first_states_.push_back(first);
    return segment.first_states.emplace_back(plan_.state_count++);
  }

  Value* add_queue(Fragment& f, Segment& segment, const Read& read) {
    const int queue = segment.queues.emplace_back(plan_.queues.size());
    const Track& track = timeline_.track(read.source);
    plan_.queues.push_back({track, read.size, read.stride, read.skip, add_state(segment, read.prefix),
                            add_state(segment, read.fill), read.after});
    if (read.suffix != nullptr) plan_.queues.back().suffix = compile_values({read.suffix});
    plan_.channels[channel_of(read.source)].queues.push_back(queue);
    return f.add_parameter({Argument::Kind::Queue, queue},
                           {track.dtype, track.dims((f.steps() - 1) * read.stride + read.size)});
  }

  /// `chunks` holds the fragment's frames of each timed value so far. Gives the node's next states.
  Values add_node(Fragment& f, Segment& segment, const Node& node, std::map<const Value*, Value*>& chunks) {
    const Rule& rule = timeline_.rule(&node);
    f.b.sources = {f.b.graph().add_source(name_in_model(timeline_.graph(), node))};
    Values frames;
    for (const Read& read : rule.reads) {
      if (read.in_step && !chunks.contains(read.source)) chunks[read.source] = add_queue(f, segment, read);
      frames.push_back(read.in_step ? chunks[read.source] : add_queue(f, segment, read));
    }
    Values states;
    const size_t first_state = segment.states.size();
    for (Value* initial : rule.initial) {
      if (!constants_of(initial->shape())) timeline_.refuse(node, "the shape of a state depends on data");
      const int state = segment.states.emplace_back(add_state(segment, initial));
      states.push_back(f.add_parameter({Argument::Kind::State, state}, {initial->dtype(), initial->shape()}));
    }
    const Values results = rule.build(f, frames, states);
    while (segment.states.size() < first_state + states.size()) segment.states.push_back(plan_.state_count++);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const Value* output = node.outputs[i];
      if (rule.outputs[i].axis < 0) {
        holdings_[output] = {Argument::Kind::State, segment.states[first_state + rule.outputs[i].state]};
      } else {
        chunks[output] =
            ops::reshape(f.b, results[i], timeline_.track(output).dims(f.steps() * rule.frames_per_step));
      }
    }
    return states;
  }

  void add_segment(const std::vector<const Node*>& nodes) {
    const Node& last = *nodes.back();
    Segment segment{name_in_model(timeline_.graph(), last), timeline_.rule(&last).steps};
    Fragment f(timeline_, holdings_);
    f.steps();
    std::map<const Value*, Value*> chunks;
    Values states;
    for (const Node* node : nodes)
      std::ranges::copy(add_node(f, segment, *node, chunks), std::back_inserter(states));
    Values results;
    const Rule& rule = timeline_.rule(&last);
    for (size_t i = 0; i < last.outputs.size(); ++i) {
      const Value* output = last.outputs[i];
      if (timeline_.timing(output) != Timing::Timed || !read_values_.contains(output)) continue;
      const int channel = segment.channels.emplace_back(channel_of(output));
      plan_.channels[channel].prefix = add_state(segment, rule.outputs[i].prefix);
      results.push_back(chunks[output]);
    }
    results.insert(results.end(), states.begin(), states.end());
    const Values& params = f.b.region()->params;
    const bool hands_on = segment.queues.size() == 1 && params.size() == 2 && results == Values{params[1]};
    const bool reaches_jump = std::ranges::any_of(nodes, [&](const Node* node) {
      const auto is_smooth = [&](const Value* value) {
        return jumps_.reach_of(value) == passes::Reach::Smooth;
      };
      return !node->regions.empty() || (node == &last && !std::ranges::all_of(last.outputs, is_smooth));
    });
    segment.fragment =
        hands_on ? CompiledFragment{nullptr, {f.arguments()[1]}} : compile(f, results, reaches_jump);
    segment.start = compile_values(std::exchange(first_states_, {}));
    segment.once = rule.once;
    plan_.segments.push_back(std::move(segment));
  }

  CompiledFragment compile(Fragment& f, const Values& results, bool reaches_jump) const {
    f.b.graph().results_reach_jump = reaches_jump;
    return {compiler_.compile(f.finish(results)), f.arguments()};
  }

  CompiledFragment compile_values(const Values& values) const {
    if (values.empty()) return {};
    Fragment f(timeline_, holdings_);
    Values results;
    for (Value* value : values) results.push_back(f.copy(value));
    return compile(f, results, true);
  }

  const Timeline& timeline_;
  const Compiler& compiler_;
  const Region& root_;
  const passes::Jumps jumps_{timeline_.graph()};
  Plan plan_;
  Holdings holdings_;
  /// Of the segment under way.
  Values first_states_;
  std::set<const Value*> read_values_;
  std::map<const Value*, int> channels_;
};

}  // namespace

Plan compile_plan(const Timeline& timeline, std::span<const int> inputs, const Compiler& compiler) {
  return Planner(timeline, compiler).run(inputs);
}

}  // namespace unbent::stream
