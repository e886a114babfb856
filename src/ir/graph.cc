#include "ir/graph.h"

#include <algorithm>

#include "base/cancellation.h"
#include "base/shape.h"
#include "ir/core_ops.h"

namespace unbent {
namespace {

constexpr int64_t kOrderGap = int64_t{1} << 32;
constexpr int64_t kOrderStep = int64_t{1} << 16;
constexpr int64_t kFoldBudget = int64_t{1} << 28;

void add_use(Node* node, size_t index) {
  Value* value = node->inputs[index];
  node->places[index] = static_cast<int>(value->users.size());
  value->users.push_back(node);
  value->used_as.push_back(static_cast<int>(index));
}

/// The last use takes its place.
void remove_use(const Node* node, size_t index) {
  Value* value = node->inputs[index];
  const int place = node->places[index];
  value->users.back()->places[value->used_as.back()] = place;
  value->users[place] = value->users.back();
  value->used_as[place] = value->used_as.back();
  value->users.pop_back();
  value->used_as.pop_back();
}

void remove_uses(const Node* node) {
  for (size_t index = 0; index < node->inputs.size(); ++index) remove_use(node, index);
}

void unlink(Node* node) {
  (node->previous != nullptr ? node->previous->next : node->parent->first) = node->next;
  node->next->previous = node->previous;
  node->parent = nullptr;
}

void link_before(Node* node, Node* before) {
  node->parent = before->parent;
  node->next = before;
  node->previous = before->previous;
  (node->previous != nullptr ? node->previous->next : node->parent->first) = node;
  before->previous = node;

  const int64_t floor = node->previous != nullptr ? node->previous->order : 0;
  if (before->next == nullptr) before->order = floor + 2 * kOrderGap;
  const int64_t room = (before->order - floor) / 2;
  node->order = floor + (before->next == nullptr ? room : std::min(room, kOrderStep));
  if (room > 0) return;
  int64_t order = 0;
  for (Node* each = node->parent->first; each != nullptr; each = each->next) each->order = order += kOrderGap;
}

/// Small tensors are told apart by their elements, large ones by where they lie.
bool is_small(const Tensor& tensor) { return tensor.count() <= kMaxContents; }

Digest identity_of(const Tensor& tensor) {
  Shape key = tensor.shape();
  key.push_back(tensor.rank());
  key.push_back(static_cast<int64_t>(tensor.dtype()));
  const Tensor dense = is_small(tensor) ? tensor.dense() : tensor;
  if (is_small(tensor)) {
    const Digest elements = digest_of(dense.data(), dense.bytes());
    key.insert(key.end(), {static_cast<int64_t>(elements.low), static_cast<int64_t>(elements.high)});
  } else {
    key.insert(key.end(), tensor.strides().begin(), tensor.strides().end());
    key.push_back(reinterpret_cast<intptr_t>(tensor.data()));
  }
  return digest_of(key.data(), key.size() * sizeof(int64_t));
}

Dims contents_of(const Tensor& tensor) {
  const Tensor dense = tensor.dense();
  Dims contents(dense.count());
  for (int64_t i = 0; i < dense.count(); ++i) {
    contents[i] = dense.dtype() == DType::I64   ? dense.data<int64_t>()[i]
                  : dense.dtype() == DType::I32 ? dense.data<int32_t>()[i]
                                                : int64_t{dense.data<uint8_t>()[i] != 0};
  }
  return contents;
}

}  // namespace

std::vector<Node*> Region::nodes() const {
  std::vector<Node*> all;
  for (Node* node = first; node != yield; node = node->next) all.push_back(node);
  return all;
}

bool Region::is_within(const Region* other) const {
  const Region* region = this;
  while (region != nullptr && region != other) region = region->outer;
  return region != nullptr;
}

Graph::Graph() : root_(new_region(nullptr)), fold_budget_(kFoldBudget) {}

Region* Graph::new_region(Region* outer) {
  Region* region = &regions_.emplace_back();
  region->outer = outer;
  region->first = region->yield =
      &nodes_.emplace_back(Node{.op = std::make_shared<Yield>(), .parent = region});
  return region;
}

Value* Graph::new_value(Fact fact, Region* region) {
  if (fact.shape.size() > kMaxRank) fail("rank {} is past the limit of {}", fact.shape.size(), kMaxRank);
  Value* value = &values_.emplace_back(Value{.fact = std::move(fact), .region = region, .id = value_count()});
  const auto bind = [&](const Dims& dims, bool from_contents) {
    for (size_t i = 0; i < dims.size(); ++i) {
      if (dims[i].kind() != Dim::Kind::Symbol || symbol_region(dims[i].symbol_id()) != nullptr) continue;
      symbol_homes_[dims[i].symbol_id()].value = value;
      value->bindings.push_back({dims[i].symbol_id(), from_contents, static_cast<int>(i)});
    }
  };
  bind(value->fact.shape, false);
  if (value->fact.contents) bind(*value->fact.contents, true);
  return value;
}

Value* Graph::add_param(Region* region, Fact fact) {
  return region->params.emplace_back(new_value(std::move(fact), region));
}

void Graph::set_results(Region* region, const Values& results) { set_inputs(region->yield, results); }

void Graph::set_inputs(Node* node, const Values& inputs) {
  remove_uses(node);
  node->inputs = inputs;
  node->places.resize(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) add_use(node, index);
}

void Graph::discard(Region* region) {
  set_results(region, {});
  while (region->yield->previous != nullptr) erase(region->yield->previous);
}

Value* Graph::constant(Tensor tensor) {
  Value*& value = constants_[identity_of(tensor)];
  if (value != nullptr) return value;
  Fact fact{.dtype = tensor.dtype(), .shape = {tensor.shape().begin(), tensor.shape().end()}};
  if (can_have_contents(fact.dtype, fact.shape)) fact.contents = contents_of(tensor);
  fact.constant = std::make_shared<const Tensor>(std::move(tensor));
  return value = new_value(std::move(fact), nullptr);
}

Dim Graph::new_symbol(std::string_view name, Bounds bounds) {
  constexpr size_t kLongestName = 32;
  std::string plain(name.substr(0, kLongestName));
  std::ranges::replace_if(plain, [](unsigned char c) { return c > 'z' || std::isalnum(c) == 0; }, '_');
  if (plain.empty() || std::isdigit(plain[0]) != 0) plain.insert(plain.begin(), '_');
  if (const int earlier = symbol_names_[plain]++; earlier > 0) plain += fmt::format(".{}", earlier);
  symbol_homes_.emplace_back();
  return Dim::symbol(symbol_count() - 1, std::move(plain), bounds);
}

void Graph::bind_iteration(const Dim& symbol, Region* body) {
  symbol_homes_.at(symbol.symbol_id()).body = body;
}

Region* Graph::symbol_region(int symbol) const {
  const SymbolHome& home = symbol_homes_.at(symbol);
  return home.value != nullptr ? home.value->region : home.body;
}

int Graph::add_source(std::string name) {
  source_names_.push_back(std::move(name));
  return static_cast<int>(source_names_.size()) - 1;
}

Node* Graph::insert(Node* before, OpPtr op, const Values& inputs, Facts outputs,
                    std::vector<Region*> regions) {
  Node* node = &nodes_.emplace_back(Node{.op = std::move(op), .regions = std::move(regions)});
  for (Fact& fact : outputs)
    node->outputs.emplace_back(new_value(std::move(fact), before->parent))->producer = node;
  set_inputs(node, inputs);
  for (Region* region : node->regions) region->owner = node;
  link_before(node, before);
  return node;
}

void Graph::move_before(Node* node, Node* before) {
  unlink(node);
  link_before(node, before);
  for (Value* output : node->outputs) output->region = node->parent;
  for (Region* region : node->regions) region->outer = node->parent;
}

void Graph::set_input(Node* node, size_t index, Value* value) {
  UNBENT_CHECK(index < node->inputs.size());
  remove_use(node, index);
  node->inputs[index] = value;
  add_use(node, index);
}

void Graph::replace_uses(Value* old_value, Value* new_value) {
  const std::vector<Node*> users = std::exchange(old_value->users, {});
  const std::vector<int> used_as = std::exchange(old_value->used_as, {});
  for (size_t i = 0; i < users.size(); ++i) {
    users[i]->inputs[used_as[i]] = new_value;
    add_use(users[i], used_as[i]);
  }
}

const std::vector<Node*>& Graph::nodes_with(const Op& op) {
  for (; indexed_ < nodes_.size(); ++indexed_) {
    Node& node = nodes_[indexed_];
    if (node.parent != nullptr) nodes_by_op_[node.op->digest()].push_back(&node);
  }
  return nodes_by_op_[op.digest()];
}

void Graph::erase(Node* node) {
  for (const Value* output : node->outputs) UNBENT_CHECK(output->users.empty());
  for (Region* region : node->regions) discard(region);
  remove_uses(node);
  unlink(node);
}

void for_each_node(Region* region, FunctionRef<void(Node*)> visit) {
  for (Node* node : region->nodes()) {
    poll_cancellation();
    for (size_t i = 0; node->parent != nullptr && i < node->regions.size(); ++i)
      for_each_node(node->regions[i], visit);
    if (node->parent != nullptr) visit(node);
  }
}

bool dominates(const Node* node, const Node* point) {
  while (point->parent != node->parent) {
    const Region* region = point->parent;
    if (region->outer == nullptr) return false;
    // A region that is still being built will go at the end of the one around it.
    point = region->owner != nullptr ? region->owner : region->outer->yield;
  }
  return node->order < point->order;
}

}  // namespace unbent
