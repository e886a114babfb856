// Graph to program: phases, control flow, and who holds each value for how long.

#include <algorithm>
#include <set>

#include "backends/common/backend.h"
#include "backends/common/code.h"
#include "backends/common/constant_digests.h"
#include "base/cancellation.h"
#include "ir/core_ops.h"
#include "ops/movement.h"
#include "ops/views.h"
#include "runtime/memory_plan.h"

namespace unbent {
namespace {

/// Whether the node may give what it gave in an earlier run. A sequence never does: appending to
/// one that is kept would keep each run's elements.
bool is_repeatable(const Node* node) {
  bool repeatable = node->op->is_deterministic() && std::ranges::none_of(node->outputs, &Value::is_sequence);
  for (Region* region : node->regions) {
    for_each_node(region, [&](const Node* inner) { repeatable &= inner->op->is_deterministic(); });
  }
  return repeatable;
}

/// A result that is kept from run to run is copied for each caller. A scatter that writes it costs no more.
bool is_better_redone(const Node* node) {
  return node->as<ops::ScatterElements>() != nullptr &&
         std::ranges::all_of(node->output()->users,
                             [&](const Node* user) { return user == node->parent->yield; });
}

class Emitter {
 public:
  Emitter(Graph& graph, Backend& backend)
      : graph_(graph), backend_(backend), code_(program_), places_(graph.value_count()) {}

  Program emit() && {
    Region* root = graph_.root();
    program_.device = backend_.device();
    for (const Value* param : root->params) {
      program_.inputs.push_back(define(param));
      bind_symbols(param);
    }
    std::vector<int> results;
    for (const Value* result : root->results()) results.push_back(new_slot(result));
    assign_phases();
    emit_region(root, root->params, results);
    for (size_t i = 0; i < results.size(); ++i)
      program_.outputs.push_back({results[i], origins_of(root->results()[i])});
    reserve_arena(program_, plannable_);
    return std::move(program_);
  }

 private:
  struct Place {
    int slot = -1;
    Phase phase = Phase::PerRun;
    /// For a constant: the uses that are lowered.
    size_t uses = 0;
    /// For the output of a step: whether the step has it allocated in row-major order, or changes this input
    /// into it.
    bool is_row_major = false;
    const Value* updates = nullptr;
  };

  /// For each node of a region, its Yield included, the values that are dead after it.
  using Deaths = std::map<const Node*, Values>;

  int new_slot(const Value* like) {
    program_.slots.push_back(
        {.dtype = like->dtype(), .rank = like->rank(), .is_sequence = like->is_sequence()});
    return static_cast<int>(program_.slots.size()) - 1;
  }

  int define(const Value* value) { return places_[value->id].slot = new_slot(value); }

  int slot_of(const Value* value) {
    if (places_[value->id].slot < 0) {
      UNBENT_CHECK(value->constant() != nullptr);
      Tensor resident = backend_.resident(*value->constant());
      program_.slots[define(value)].constant = std::move(resident);
    }
    return places_[value->id].slot;
  }

  int source_index(int source) {
    const auto [entry, added] = sources_.emplace(source, program_.sources.size());
    if (added) program_.sources.push_back(graph_.source_name(source));
    return entry->second;
  }

  void bind_symbols(const Value* value) {
    const bool is_input = value->producer == nullptr && value->region == graph_.root();
    for (const Binding& binding : value->bindings) {
      const Phase current =
          std::exchange(code_.phase, is_input && !binding.from_contents ? Phase::PerShape : code_.phase);
      code_.emit(binding.from_contents ? Opcode::ReadElement : Opcode::ReadSize, code_.bind(binding.symbol),
                 slot_of(value), binding.index);
      code_.phase = current;
    }
  }

  Phase phase_of_symbol(int symbol) const {
    const Value* binder = graph_.symbol_value(symbol);
    return binder->producer == nullptr ? code_.phase_of(symbol) : places_[binder->id].phase;
  }

  /// Each node of the root runs in the earliest phase that has all it needs.
  void assign_phases() {
    for (const Node* node : graph_.root()->nodes()) {
      const Needs needs = needs_of(graph_, node);
      Phase phase = is_repeatable(node) && !is_better_redone(node) ? Phase::Once : Phase::PerRun;
      for (const Value* value : needs.values) phase = std::max(phase, places_[value->id].phase);
      for (const int symbol : needs.symbols) phase = std::max(phase, phase_of_symbol(symbol));
      for (const Value* output : node->outputs) places_[output->id].phase = phase;
      phases_[node] = phase;
      if (phase == Phase::Once) digests_.add(*node);
    }
  }

  Phase phase_of(const Node* node) const {
    const auto found = phases_.find(node);
    return found != phases_.end()          ? found->second
           : node->parent == graph_.root() ? Phase::PerRun
                                           : code_.phase;
  }

  /// The last node of `region` to use the value, itself or within its regions; null if there is none.
  const Node* last_user(const Value* value, const Region* region) const {
    const Node* last = nullptr;
    for (const Node* user : value->users) {
      while (user != nullptr && user->parent != region) user = user->parent->owner;
      if (user == nullptr) continue;
      if (last == nullptr || std::pair(phase_of(user), user->order) > std::pair(phase_of(last), last->order))
        last = user;
    }
    return last;
  }

  void release(const Values& values) {
    for (const Value* value : values) code_.emit(Opcode::Release, slot_of(value));
  }

  /// Passes values on to slots, moving those that are `dead` and have no other use there.
  void transfer(const Values& values, const std::vector<int>& slots, Values& dead) {
    std::map<const Value*, size_t> last_place;
    for (size_t i = 0; i < values.size(); ++i) last_place[values[i]] = i;
    std::vector<bool> moves(values.size());
    std::erase_if(dead, [&](const Value* value) {
      const auto found = last_place.find(value);
      if (found != last_place.end()) moves[found->second] = true;
      return found != last_place.end();
    });
    for (size_t i = 0; i < values.size(); ++i)
      code_.emit(moves[i] ? Opcode::Move : Opcode::Share, slots[i], slot_of(values[i]));
  }

  /// The region takes over the values in `owned`, and leaves its results in `slots`.
  void emit_region(Region* region, const Values& owned, const std::vector<int>& slots) {
    Deaths deaths;
    for (Value* value : owned) deaths[last_user(value, region)].push_back(value);
    release(deaths[nullptr]);
    for (Node* node : region->nodes()) {
      poll_cancellation();
      const Phase outer = std::exchange(code_.phase, phase_of(node));
      code_.source = node->sources.empty() ? -1 : source_index(node->sources.front());
      Values& dead = deaths[node];
      emit_node(node, dead);
      for (Value* output : node->outputs) {
        bind_symbols(output);
        const Node* last = last_user(output, region);
        const bool persists = last != nullptr && phase_of(last) != code_.phase;
        program_.slots[slot_of(output)].persists = persists;
        if (code_.phase == Phase::Once && region == graph_.root()) leave_for_later(output, persists);
        if (!persists) deaths[last != nullptr ? last : node].push_back(output);
      }
      release(dead);
      code_.phase = outer;
    }
    transfer(region->results(), slots, deaths[region->yield]);
  }

  /// For a value of Phase::Once.
  void leave_for_later(const Value* value, bool persists) {
    if (!value->bindings.empty()) program_.once_scalars = std::make_shared<OnceResult>();
    if (!persists) return;
    const std::optional<std::string> digest = digests_.of(value);
    program_.once_slots.emplace_back(
        slot_of(value), digest ? backend_.weights().get(Tensor(), "once " + *digest,
                                                        [](const Tensor& /*none*/) { return OnceResult(); })
                               : std::make_shared<OnceResult>());
  }

  /// See Program::Output.
  std::vector<int> origins_of(const Value* result) const {
    std::vector<int> origins;
    std::set<const Value*> seen;
    for (std::vector<const Value*> pending{result}; !pending.empty();) {
      const Value* value = pending.back();
      pending.pop_back();
      const Node* node = value->producer;
      const Place& place = places_[value->id];
      if (node == nullptr || place.phase != Phase::PerRun || !seen.insert(value).second) continue;
      if (place.is_row_major) origins.push_back(place.slot);
      if (place.updates != nullptr && place.updates->users.size() == 1) pending.push_back(place.updates);
      if (node->as<ops::Reshape>() != nullptr) pending.push_back(node->inputs[0]);
      if (node->as<If>() == nullptr) continue;
      const auto index = std::ranges::find(node->outputs, value) - node->outputs.begin();
      for (const Region* branch : node->regions) pending.push_back(branch->results()[index]);
    }
    return origins;
  }

  /// Takes out of `dead` the values that it has released itself.
  void emit_node(Node* node, Values& dead) {
    std::vector<int> outputs;
    for (const Value* output : node->outputs) outputs.push_back(define(output));
    if (const auto* require = node->as<Require>()) {
      program_.failures.push_back({require->check.message, code_.scalars(require->check.sizes)});
      code_.require(require->check.condition, static_cast<int>(program_.failures.size()) - 1);
    } else if (node->as<If>() != nullptr) {
      emit_if(node, outputs, std::exchange(dead, {}));
    } else if (node->as<Loop>() != nullptr) {
      emit_loop(node, outputs, dead);
    } else {
      emit_step(node, outputs, dead);
      free_constants(node);
    }
  }

  /// Each branch takes over the dying values, so that it can update one in place.
  void emit_if(const Node* node, const std::vector<int>& outputs, const Values& dead) {
    const int to_else = code_.emit(Opcode::JumpUnless, code_.compute(node->as<If>()->condition));
    code_.scoped([&] { emit_region(node->regions[0], dead, outputs); });
    const int to_end = code_.emit(Opcode::Jump);
    code_.land(to_else);
    code_.scoped([&] { emit_region(node->regions[1], dead, outputs); });
    code_.land(to_end);
  }

  /// Between iterations the states rest in the slots of the outputs.
  void emit_loop(const Node* node, const std::vector<int>& states, Values& dead) {
    const Loop& loop = *node->as<Loop>();
    Region* body = node->regions[0];
    const auto is_captured = [&](const Value* value) { return last_user(value, body) != nullptr; };
    Values captured;
    std::ranges::copy_if(dead, std::back_inserter(captured), is_captured);
    std::erase_if(dead, is_captured);
    transfer(node->inputs, states, dead);
    dead.insert(dead.end(), captured.begin(), captured.end());

    const int zero = code_.compute(0);
    const int trips = code_.compute(loop.trips);
    const int iteration = code_.bind(loop.iteration.symbol_id());
    const int more = code_.new_register();
    std::vector<int> exits{code_.emit(Opcode::JumpUnless, code_.compute(loop.enter))};
    code_.emit(Opcode::Add, iteration, zero, zero);
    const int top = code_.emit(Opcode::Less, more, iteration, trips);
    exits.push_back(code_.emit(Opcode::JumpUnless, more));
    code_.scoped([&] {
      const Values& results = body->results();
      for (size_t i = 0; i < states.size(); ++i) {
        const Value* param = body->params[i];
        // One that is handed on would be overwritten there before it was read.
        if (std::ranges::find(results, param) != results.end()) {
          code_.emit(Opcode::Move, define(param), states[i]);
        } else {
          places_[param->id].slot = states[i];
        }
        bind_symbols(param);
      }
      emit_region(body, body->params, states);
      if (loop.repeat != 1) exits.push_back(code_.emit(Opcode::JumpUnless, code_.compute(loop.repeat)));
    });
    code_.emit(Opcode::Add, iteration, iteration, code_.compute(1));
    code_.emit(Opcode::Jump, 0, top);
    for (const int exit : exits) code_.land(exit);
  }

  void emit_step(const Node* node, const std::vector<int>& outputs, Values& dead) {
    std::optional<Lowered> builtin = lower_builtin(*node, code_);
    Lowered lowered = builtin ? std::move(*builtin) : backend_.lower(*node, code_);
    Program::Step step{.kernel = std::move(lowered.kernel), .outputs = outputs};
    step.name = lowered.name.empty() ? node->op->name() : lowered.name;
    step.aliases = lowered.placement == Placement::Alias;
    const bool edits_sequence = lowered.placement == Placement::InPlace && node->output()->is_sequence();
    step.keeps = lowered.placement == Placement::Keep || edits_sequence;
    for (const int source : node->sources) step.sources.push_back(source_index(source));

    std::vector<int> copies;
    for (const KernelInput& operand :
         std::span(lowered.inputs).subspan(lowered.placement == Placement::InPlace ? 1 : 0)) {
      int slot = slot_of(operand.value);
      const std::optional<Tensor>& constant = program_.slots[slot].constant;
      if (operand.layout != Layout::Any && !(constant && constant->is_dense())) {
        copies.push_back(new_slot(operand.value));
        code_.emit(operand.layout == Layout::Rows ? Opcode::MakeRows : Opcode::MakeDense, copies.back(),
                   slot);
        slot = copies.back();
      }
      step.inputs.push_back(slot);
    }
    if (lowered.placement == Placement::InPlace) {
      Value* target = lowered.inputs[0].value;
      places_[node->output()->id].updates = target;
      Values none;
      transfer({target}, outputs, std::ranges::count(node->inputs, target) == 1 ? dead : none);
      if (!edits_sequence) code_.emit(Opcode::MakeUnique, outputs[0]);
    } else if (lowered.placement == Placement::Fresh) {
      for (const Value* output : node->outputs) {
        allocate(output);
        if (const Value* past = backend_.grown_from(output))
          program_.slots[slot_of(output)].grown_from = slot_of(past);
        places_[output->id].is_row_major = output != node->output() || lowered.memory_order.empty();
      }
      program_.slots[outputs[0]].memory_order = std::move(lowered.memory_order);
    }

    program_.steps.push_back(std::move(step));
    code_.emit(Opcode::Run, static_cast<int>(program_.steps.size()) - 1,
               node->parent == graph_.root() ? 1 : 0);
    for (const int copy : copies) code_.emit(Opcode::Release, copy);
  }

  void allocate(const Value* value) {
    const int slot = slot_of(value);
    program_.slots[slot].shape = code_.scalars(value->shape());
    code_.emit(Opcode::Allocate, slot);
    // A size inside a region may be nonsense in a run that never gets there.
    const bool known_early = std::ranges::all_of(value->shape(), [&](const Dim& size) {
      return std::ranges::none_of(size.symbols(),
                                  [&](int symbol) { return code_.phase_of(symbol) == Phase::PerRun; });
    });
    if (known_early && code_.phase == Phase::PerRun && value->region == graph_.root())
      plannable_.push_back(slot);
  }

  void free_constants(const Node* node) {
    for (Value* input : node->inputs) {
      if (input->constant() != nullptr && ++places_[input->id].uses == input->users.size())
        input->fact.constant.reset();
    }
    for (const Region* region : node->regions) {
      for (const Node* inner : region->nodes()) free_constants(inner);
    }
  }

  Graph& graph_;
  Backend& backend_;
  Program program_;
  Code code_;
  std::vector<Place> places_;
  std::map<const Node*, Phase> phases_;
  std::map<int, int> sources_;
  std::vector<int> plannable_;
  ConstantDigests digests_;
};

}  // namespace

Program emit_program(Graph& graph, Backend& backend) { return Emitter(graph, backend).emit(); }

}  // namespace unbent
