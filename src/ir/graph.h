#pragma once

#include <deque>
#include <map>
#include <typeinfo>

#include "ir/op.h"

namespace unbent {

struct Node;
struct Region;

/// Says that a symbol takes its value from a size, or an element, of the value that holds this.
struct Binding {
  int symbol = 0;
  bool from_contents = false;
  int index = 0;
};

/// Made once: by a node, as a parameter of a region, or as a constant (which has neither).
struct Value {
  Fact fact;
  Node* producer = nullptr;
  /// Where it is made.
  Region* region = nullptr;
  /// Once for each use, uses in nested regions and by a region's Yield included.
  std::vector<Node*> users;
  /// For each of `users`, which of its inputs this is.
  std::vector<int> used_as;
  std::vector<Binding> bindings;
  int id = 0;

  DType dtype() const { return fact.dtype; }
  const Dims& shape() const { return fact.shape; }
  int rank() const { return static_cast<int>(fact.shape.size()); }
  /// Negative axes count from the end.
  const Dim& dim(int axis) const { return fact.shape.at(axis < 0 ? axis + rank() : axis); }
  const Tensor* constant() const { return fact.constant.get(); }
  bool is_sequence() const { return fact.elements.has_value(); }

  /// The producer's op, if that is a T.
  template <class T>
  const T* made_by() const;
};

/// The model's nodes that a node stands for, as indices for `Graph::source_name`.
using Sources = std::vector<int>;

struct Node {
  OpPtr op;
  /// Only the graph's methods may change them.
  Values inputs;
  /// For each of `inputs`, this node's place among its users.
  std::vector<int> places;
  Values outputs;
  std::vector<Region*> regions;
  Sources sources;
  /// Whether it relies on checks of sizes, which Require nodes before it make.
  bool checked = false;

  /// Null once the node is erased.
  Region* parent = nullptr;
  Node* previous = nullptr;
  Node* next = nullptr;
  /// Grows along a region.
  int64_t order = 0;

  Value* output() const { return outputs.front(); }

  template <class T>
  const T* as() const {
    const Op& held = *op;
    return typeid(held) == typeid(T) ? static_cast<const T*>(&held) : nullptr;
  }
};

template <class T>
const T* Value::made_by() const {
  return producer != nullptr ? producer->as<T>() : nullptr;
}

/// A list of nodes that ends in a Yield. It may use values and symbols of the regions around it.
struct Region {
  Values params;
  Node* first = nullptr;
  Node* yield = nullptr;
  /// The If or Loop that holds it; null for the root, and while it is being built.
  Node* owner = nullptr;
  Region* outer = nullptr;

  const Values& results() const { return yield->inputs; }
  /// A snapshot, without the Yield.
  std::vector<Node*> nodes() const;
  bool is_within(const Region* other) const;
};

/// Owns nodes, values and regions. Their addresses are stable, and stay valid after they are erased.
class Graph {
 public:
  /// Something that a pass could not do, for users to see.
  struct Remark {
    std::string topic;
    std::string node;
    std::string reason;
  };

  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  Region* root() const { return root_; }
  /// It yields nothing until `set_results`.
  Region* new_region(Region* outer);
  /// Binds each symbol that stands alone in `fact` and is not bound yet.
  Value* add_param(Region* region, Fact fact);
  void set_results(Region* region, const Values& results);
  /// Drops a region that never got an owner, with its uses of outer values.
  void discard(Region* region);

  /// Equal small tensors, and identical views of a large one, give the same value.
  Value* constant(Tensor tensor);

  /// The name is made plain and unique. The symbol is not bound yet.
  Dim new_symbol(std::string_view name, Bounds bounds = {.low = 0});
  int symbol_count() const { return static_cast<int>(symbol_homes_.size()); }
  /// Binds a symbol to the count of iterations of the loop with this body.
  void bind_iteration(const Dim& symbol, Region* body);
  /// Where a symbol is bound, or null; and by which value, which is null for an iteration count.
  Region* symbol_region(int symbol) const;
  Value* symbol_value(int symbol) const { return symbol_homes_.at(symbol).value; }

  int add_source(std::string name);
  const std::string& source_name(int source) const { return source_names_.at(source); }

  /// Adds a node as it is, with no inference or folding. Outputs bind as in `add_param`.
  Node* insert(Node* before, OpPtr op, const Values& inputs, Facts outputs,
               std::vector<Region*> regions = {});
  void move_before(Node* node, Node* before);
  void set_input(Node* node, size_t index, Value* value);
  void set_inputs(Node* node, const Values& inputs);
  void replace_uses(Value* old_value, Value* new_value);
  /// Nothing may use its outputs.
  void erase(Node* node);

  /// Ids of values lie below this.
  int value_count() const { return static_cast<int>(values_.size()); }

  std::vector<Remark> remarks;
  /// Whether its results may reach a jump (passes/jumps.h) in a part of the model that is compiled apart.
  bool results_reach_jump = false;

 private:
  friend class Builder;
  friend void sweep(Graph& graph);

  struct SymbolHome {
    Value* value = nullptr;
    Region* body = nullptr;
  };

  Value* new_value(Fact fact, Region* region);
  const std::vector<Node*>& nodes_with(const Op& op);

  std::deque<Node> nodes_;
  std::deque<Value> values_;
  std::deque<Region> regions_;
  Region* root_;
  std::vector<SymbolHome> symbol_homes_;
  std::map<std::string, int> symbol_names_;
  std::vector<std::string> source_names_;
  std::map<Digest, Value*> constants_;
  /// By op and inputs.
  std::map<Digest, Values> folded_;
  /// The first `indexed_` nodes by the op that they had then. Some may be erased.
  std::map<Digest, std::vector<Node*>> nodes_by_op_;
  size_t indexed_ = 0;
  /// Elements that folding may still make.
  int64_t fold_budget_;
};

/// Visits the nodes that `region` has now, inner regions before their owner, skipping any that
/// get erased meanwhile. Yields are not visited.
void for_each_node(Region* region, FunctionRef<void(Node*)> visit);

/// Whether `node` has always run by the time `point` does.
bool dominates(const Node* node, const Node* point);

/// The values and symbols that a node, with its regions, takes from outside itself. No constants.
struct Needs {
  Values values;
  std::vector<int> symbols;
};
Needs needs_of(const Graph& graph, const Node* node);

/// Erases the nodes that nothing needs, and frees the constants that nothing uses.
void sweep(Graph& graph);

/// Throws InternalError if the graph breaks a rule of the IR.
void verify(Graph& graph);
/// Whether $UNBENT_VERIFY asks for `verify` after every pass.
bool verifier_enabled();

std::string to_string(const Graph& graph);

}  // namespace unbent
