#include <algorithm>

#include "base/platform/mapped_file.h"
#include "engine/stored/stored_graph.h"
#include "engine/stored/stored_ops.h"
#include "ir/core_ops.h"
#include "ops/text.h"

namespace unbent::ops {
namespace {

void write_bindings(Encoder& out, const Value* value) {
  out(value->bindings.size());
  for (const Binding& binding : value->bindings) {
    out(binding.from_contents, binding.index);
    out.introduce(binding.symbol);
  }
}

class GraphWriter {
 public:
  GraphWriter(Encoder& out, const Graph& graph, Weights weights)
      : out_(out), graph_(graph), weights_(weights) {
    for (const Value* param : graph.root()->params) define(param);
    for (size_t i = 0; i < weights.size(); ++i) weights_by_address_[weights[i].data()] = i;
  }

  void write_region(const Region* region) {
    for (const Node* node : region->nodes()) {
      const auto* branch = node->as<If>();
      const auto* loop = node->as<Loop>();
      out_(branch != nullptr ? Record::If : loop != nullptr ? Record::Loop : Record::Node);
      write_sources(node->sources);
      write_values(node->inputs);
      if (branch != nullptr) {
        out_(branch->condition);
        for (const Region* inner : node->regions) write_region(inner);
        write_claims(node->outputs);
      } else if (loop != nullptr) {
        write_loop(node, *loop);
      } else {
        write_op(out_, *node->op);
        for (const Value* output : node->outputs) write_bindings(out_, define(output));
      }
    }
    out_(Record::Yield);
    write_values(region->results());
  }

  size_t copied_bytes = 0;

 private:
  const Value* define(const Value* value) { return values_.emplace(value, values_.size()).first->first; }

  void write_sources(const Sources& sources) {
    out_(sources.size());
    for (const int source : sources) {
      const auto [entry, is_new] = sources_.emplace(source, sources_.size());
      is_new ? out_(kNew, graph_.source_name(source)) : out_(entry->second);
    }
  }

  void write_values(const Values& values) {
    out_(values.size());
    for (const Value* value : values) {
      if (const auto known = values_.find(value); known != values_.end()) {
        out_(known->second);
      } else {
        out_(kNew);
        write_constant(*define(value)->constant());
      }
    }
  }

  /// The weight that the tensor is a view of, or kNew.
  int64_t find_weight(const Tensor& tensor) const {
    const auto after = weights_by_address_.upper_bound(tensor.data());
    if (tensor.count() == 0 || after == weights_by_address_.begin()) return kNew;
    const size_t index = std::prev(after)->second;
    const Tensor& weight = weights_[index];
    const std::span<const std::byte> extent = extent_of(tensor);
    const bool is_view = weight.dtype() == tensor.dtype() && extent.data() >= weight.data() &&
                         extent.data() + extent.size() <= weight.data() + weight.bytes();
    return is_view ? static_cast<int64_t>(index) : kNew;
  }

  void write_constant(Tensor tensor) {
    out_(tensor.dtype(), tensor.shape());
    if (tensor.dtype() == DType::String) {
      tensor = tensor.dense();
      for (int64_t i = 0; i < tensor.count(); ++i) out_(text_at(tensor, i));
      copied_bytes += tensor.bytes();
      return;
    }
    const int64_t weight = find_weight(tensor);
    if (weight == kNew && extent_of(tensor).size() > tensor.bytes()) tensor = tensor.clone();
    const std::span<const std::byte> memory = extent_of(weight == kNew ? tensor : weights_[weight]);
    const int64_t offset = memory.empty() ? 0 : tensor.data() - memory.data();
    out_(tensor.strides(), offset / static_cast<int64_t>(size_of(tensor.dtype())), weight);
    if (weight != kNew) return;
    out_(std::string_view(reinterpret_cast<const char*>(memory.data()), memory.size()));
    copied_bytes += memory.size();
  }

  void write_numbers(const Value* value, const Dims& numbers, bool are_contents) {
    out_(numbers.size());
    for (size_t i = 0; i < numbers.size(); ++i) {
      const bool binds = std::ranges::any_of(value->bindings, [&](const Binding& binding) {
        return binding.from_contents == are_contents && binding.index == static_cast<int>(i);
      });
      if (!binds) {
        out_(Claim::Size, numbers[i]);
        continue;
      }
      out_(Claim::NewSymbol, numbers[i].bounds().low, numbers[i].bounds().high);
      out_.introduce(numbers[i].symbol_id());
    }
  }

  void write_claims(const Values& values) {
    for (const Value* value : values) {
      const Fact& fact = define(value)->fact;
      write_numbers(value, fact.shape, false);
      out_(fact.elements, fact.contents.has_value());
      if (fact.contents) write_numbers(value, *fact.contents, true);
    }
  }

  void write_loop(const Node* node, const Loop& loop) {
    out_(loop.trips, loop.enter);
    out_.introduce(loop.iteration.symbol_id());
    write_claims(node->regions[0]->params);
    write_region(node->regions[0]);
    out_(loop.repeat);
    write_claims(node->outputs);
  }

  Encoder& out_;
  const Graph& graph_;
  Weights weights_;
  std::map<const std::byte*, size_t> weights_by_address_;
  std::map<const Value*, size_t> values_;
  std::map<int, size_t> sources_;
};

}  // namespace

void write_parameters(Encoder& out, const Graph& graph) {
  for (const Value* param : graph.root()->params) write_bindings(out, param);
}

size_t write_nodes(Encoder& out, const Graph& graph, Weights weights) {
  GraphWriter writer(out, graph, weights);
  writer.write_region(graph.root());
  return writer.copied_bytes;
}

}  // namespace unbent::ops
