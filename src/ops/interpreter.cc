#include "ops/interpreter.h"

#include <unordered_map>

#include "base/elements.h"
#include "base/shape.h"
#include "ir/core_ops.h"

namespace unbent::ops {
namespace {

using Data = std::vector<Datum>;

size_t bytes_of(const Datum& datum) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) return tensor->bytes();
  size_t bytes = 0;
  for (const Tensor& element : std::get<Sequence>(datum)) bytes += sizeof(Tensor) + element.bytes();
  return bytes;
}

Shape sizes_of(const Datum& datum) {
  const auto* tensor = std::get_if<Tensor>(&datum);
  return tensor != nullptr ? tensor->shape() : Shape{std::ssize(std::get<Sequence>(datum))};
}

/// The node of the value's own region after which nothing needs it; null for an unused parameter.
const Node* last_user(const Value* value) {
  const Node* last = value->producer;
  for (const Node* user : value->users) {
    while (user != nullptr && user->parent != value->region) user = user->parent->owner;
    if (user != nullptr && (last == nullptr || user->order > last->order)) last = user;
  }
  return last;
}

class Interpreter {
 public:
  Interpreter(const Graph& graph, RunControl& control, const Observer& observer)
      : graph_(graph),
        control_(control),
        observer_(observer),
        slots_(graph.value_count()),
        symbols_(graph.symbol_count()) {
    plan_deaths(graph.root());
  }

  Data run(const Region* region, Data arguments) {
    // What the caller passes in is not the run's own memory.
    define(region->params, std::move(arguments), region != graph_.root());
    for (const Node* node = region->first; node != region->yield; node = node->next) {
      control_.poll();
      run(node);
      if (observer_)
        observer_({*node, [&](const Value* value) { return read(value); },
                   [&](const Dim& dim) { return size(dim); }});
      release_after(node);
    }
    Data results = read(region->results());
    release_after(region->yield);
    return results;
  }

 private:
  struct Slot {
    Datum datum;
    size_t bytes = 0;
  };

  void plan_deaths(const Region* region) {
    const auto plan = [&](const Values& values) {
      for (const Value* value : values) {
        const Node* last = last_user(value);
        deaths_[last != nullptr ? last : region->yield].push_back(value->id);
      }
    };
    plan(region->params);
    for (const Node* node = region->first; node != region->yield; node = node->next) {
      plan(node->outputs);
      for (const Region* inner : node->regions) plan_deaths(inner);
    }
  }

  void release_after(const Node* node) {
    for (const int id : deaths_[node]) {
      live_bytes_ -= slots_[id].bytes;
      slots_[id] = {};
    }
  }

  int64_t size(const Dim& dim) const {
    return dim.evaluate([this](int symbol) { return symbols_[symbol]; });
  }

  Shape sizes(const Dims& dims) const {
    Shape result;
    for (const Dim& dim : dims) result.push_back(size(dim));
    return result;
  }

  Datum read(const Value* value) const {
    return value->constant() != nullptr ? Datum(*value->constant()) : slots_[value->id].datum;
  }

  Data read(const Values& values) const {
    Data data;
    for (const Value* value : values) data.push_back(read(value));
    return data;
  }

  void define(const Values& values, Data data, bool takes_memory) {
    UNBENT_CHECK(values.size() == data.size());
    for (size_t i = 0; i < values.size(); ++i) {
      for (const Binding& binding : values[i]->bindings) {
        const Shape numbers =
            binding.from_contents ? to_integers(std::get<Tensor>(data[i])) : sizes_of(data[i]);
        symbols_[binding.symbol] = numbers.at(binding.index);
      }
      const size_t bytes = takes_memory ? bytes_of(data[i]) : 0;
      slots_[values[i]->id] = {std::move(data[i]), bytes};
      live_bytes_ += bytes;
    }
    if (!verifier_enabled()) return;
    for (const Value* value : values) verify_facts(value->fact, slots_[value->id].datum);
  }

  void verify_facts(const Fact& fact, const Datum& datum) const {
    const auto* tensor = std::get_if<Tensor>(&datum);
    bool holds = fact.elements.has_value() == (tensor == nullptr) && sizes(fact.shape) == sizes_of(datum);
    if (holds && tensor != nullptr) {
      holds =
          tensor->dtype() == fact.dtype && (!fact.contents || sizes(*fact.contents) == to_integers(*tensor));
    }
    if (holds) return;
    throw InternalError(fmt::format("a value of shape {} breaks its facts, {}",
                                    to_string(Extents(sizes_of(datum))), to_string(fact)));
  }

  void run(const Node* node) {
    if (const auto* branch = node->as<If>()) {
      define(node->outputs, run(node->regions[size(branch->condition) != 0 ? 0 : 1], {}), true);
    } else if (node->as<Group>() != nullptr) {
      define(node->outputs, run(node->regions[0], {}), true);
    } else if (const auto* loop = node->as<Loop>()) {
      define(node->outputs, iterate(*loop, node), true);
    } else {
      try {
        evaluate(node);
      } catch (const Error& error) {
        if (node->sources.empty()) throw;
        fail("node '{}': {}", graph_.source_name(node->sources.front()), error.what());
      }
    }
  }

  Data iterate(const Loop& loop, const Node* node) {
    Data states = read(node->inputs);
    const int64_t trips = size(loop.trips);
    bool go = size(loop.enter) != 0;
    for (int64_t iteration = 0; go && iteration < trips; ++iteration) {
      control_.poll();
      symbols_[loop.iteration.symbol_id()] = iteration;
      states = run(node->regions[0], std::move(states));
      go = size(loop.repeat) != 0;
    }
    return states;
  }

  void evaluate(const Node* node) {
    const bool takes_memory = !node->op->is_view();
    Facts facts;
    for (const Value* output : node->outputs) {
      for (const Binding& binding : output->bindings) symbols_[binding.symbol] = 0;
      facts.push_back(output->fact);
    }
    for (const Fact& fact : facts) {
      if (takes_memory && !fact.elements) expect_room(checked_count(sizes(fact.shape)) * size_of(fact.dtype));
    }
    const Data inputs = read(node->inputs);
    const auto size_of_dim = [this](const Dim& dim) { return size(dim); };
    define(node->outputs, node->op->evaluate({inputs, facts, size_of_dim}), takes_memory);
    expect_room(0);
  }

  void expect_room(size_t bytes) const {
    if (live_bytes_ + bytes <= control_.memory_limit()) return;
    fail("out of memory: the run needs {} bytes and its memory limit is {}", live_bytes_ + bytes,
         control_.memory_limit());
  }

  const Graph& graph_;
  RunControl& control_;
  const Observer& observer_;
  std::vector<Slot> slots_;
  std::vector<int64_t> symbols_;
  /// The ids of the values that each node is the last to need.
  std::unordered_map<const Node*, std::vector<int>> deaths_;
  size_t live_bytes_ = 0;
};

}  // namespace

std::vector<Datum> interpret(const Graph& graph, std::span<const Datum> inputs, RunControl& control,
                             const Observer& observer) {
  Data outputs = Interpreter(graph, control, observer).run(graph.root(), {inputs.begin(), inputs.end()});
  for (Datum& output : outputs) {
    auto* sequence = std::get_if<Sequence>(&output);
    for (Tensor& tensor : sequence != nullptr ? *sequence : std::span(&std::get<Tensor>(output), 1)) {
      tensor = tensor.clone();
    }
  }
  return outputs;
}

}  // namespace unbent::ops
