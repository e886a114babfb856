#include <algorithm>

#include "base/elements.h"
#include "base/shape.h"
#include "engine/stored/stored_graph.h"
#include "engine/stored/stored_ops.h"
#include "ir/builder.h"
#include "ir/core_ops.h"
#include "ops/inference.h"

namespace unbent::ops {
namespace {

constexpr int kMostNesting = 200;

void read_bindings(Decoder& in, const Value* value) {
  for (size_t left = in.read_count(); left > 0; --left) {
    const Dims numbers = in.read<bool>() ? value->fact.contents.value_or(Dims()) : value->shape();
    in.introduce(numbers[in.read_within(0, std::ssize(numbers) - 1)]);
  }
}

/// A flat tensor of the bytes, with nothing in an element but its value.
Tensor copy_elements(DType dtype, std::string_view bytes) {
  Tensor flat(dtype, {static_cast<int64_t>(bytes.size() / size_of(dtype))});
  bytes.copy(flat.data<char>(), flat.bytes());
  const int bits = bits_of(dtype);
  for (size_t i = 0; bits < 8 && i < flat.bytes(); ++i) flat.data<uint8_t>()[i] &= (1 << bits) - 1;
  return flat;
}

Tensor view_within(const Tensor& memory, Shape shape, Shape strides, int64_t offset) {
  if (checked_count(shape) == 0) return {memory.dtype(), std::move(shape)};
  bool fits = strides.size() == shape.size() && offset >= 0 && offset < memory.count();
  int64_t before = fits ? offset : 0;
  int64_t after = fits ? memory.count() - 1 - offset : 0;
  for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
    const int64_t steps = shape[axis] - 1;
    int64_t& room = strides[axis] < 0 ? before : after;
    const int64_t widest = steps == 0 ? kMaxAmount : room / steps;
    fits = strides[axis] >= -widest && strides[axis] <= widest;
    if (fits) room -= std::abs(strides[axis]) * steps;
  }
  if (!fits) fail("a constant lies outside its memory");
  return Tensor::view(memory.dtype(), std::move(shape), memory.data() + offset * size_of(memory.dtype()),
                      std::move(strides), memory.owner());
}

bool is_well_formed(const Fact& fact) {
  if (!fact.elements) {
    return !fact.contents ||
           (can_have_contents(fact.dtype, fact.shape) && product(fact.shape) == std::ssize(*fact.contents));
  }
  const size_t highest_rank = fact.elements->rank == Elements::Rank::Known ? kMaxRank : 0;
  return fact.shape.size() == 1 && !fact.contents && fact.elements->shape.size() <= highest_rank;
}

/// The facts of a Loop's states or an If's outputs, which no op infers.
struct Claims {
  Facts facts;
  /// The symbols that they bind, each of which stands alone wherever it is in them.
  Dims fresh;

  /// Has `b` check whatever it cannot prove of these values.
  void require_of(Builder& b, const Values& values) const {
    if (values.size() != facts.size()) fail("expected {} values, found {}", facts.size(), values.size());
    std::map<int, Dim> bound;
    const auto require_all = [&](const Dims& claimed, const Dims& found, bool are_sizes) {
      if (claimed.size() != found.size()) fail("expected {}, found {}", to_string(claimed), to_string(found));
      for (size_t i = 0; i < claimed.size(); ++i) {
        Dim holds = equal(claimed[i], found[i]);
        if (std::ranges::count(fresh, claimed[i]) > 0) {
          const Dim& first = bound.try_emplace(claimed[i].symbol_id(), found[i]).first->second;
          holds = both(equal(first, found[i]), is_within(found[i], claimed[i].bounds(), are_sizes));
        }
        b.require(holds, "the engine file's optimised graph is wrong; build the file again");
      }
    };
    for (size_t i = 0; i < facts.size(); ++i) {
      const Fact& claimed = facts[i];
      const Fact& found = values[i]->fact;
      if (claimed.dtype != found.dtype || claimed.elements.has_value() != found.elements.has_value())
        fail("expected {}, found {}", to_string(claimed), to_string(found));
      require_all(claimed.shape, found.shape, true);
      if (claimed.contents) require_all(*claimed.contents, b.contents_of(values[i]), false);
      if (claimed.elements && join(*claimed.elements, *found.elements) != *claimed.elements)
        fail("the elements of a sequence are not as claimed");
    }
  }

  /// No tensor is past kMaxAmount along an axis, so that needs no check.
  static Dim is_within(const Dim& number, Bounds bounds, bool is_size) {
    const bool has_low = bounds.low != (is_size ? 0 : INT64_MIN);
    const bool has_high = bounds.high < (is_size ? kMaxAmount : INT64_MAX);
    return both(has_low ? less_equal(bounds.low, number) : 1, has_high ? less_equal(number, bounds.high) : 1);
  }
};

class GraphReader {
 public:
  GraphReader(Decoder& in, Graph& graph, Weights weights)
      : in_(in), graph_(graph), weights_(weights), values_(graph.root()->params) {}

  void read_region(Region* region) {
    if (++depth_ > kMostNesting) fail("regions nest too deeply");
    const size_t outer_values = values_.size() - region->params.size();
    Builder b(graph_, region);
    for (auto record = in_.read<Record>(); record != Record::Yield; record = in_.read<Record>()) {
      b.sources = read_sources();
      const Values inputs = read_values();
      const Values outputs = record == Record::If     ? read_if(b)
                             : record == Record::Loop ? read_loop(b, inputs)
                                                      : read_node(b, inputs);
      values_.insert(values_.end(), outputs.begin(), outputs.end());
    }
    graph_.set_results(region, read_values());
    for (Value*& value : std::span(values_).subspan(outer_values)) {
      if (value != nullptr && value->region == region) value = nullptr;
    }
    --depth_;
  }

 private:
  Sources read_sources() {
    Sources sources(in_.read_count());
    for (int& source : sources) {
      source = static_cast<int>(in_.read_within(kNew, source_count_ - 1));
      if (source == kNew) source_count_ = 1 + (source = graph_.add_source(in_.read<std::string>()));
    }
    return sources;
  }

  Values read_values() {
    Values values(in_.read_count());
    for (Value*& value : values) {
      const int64_t number = in_.read_within(kNew, std::ssize(values_) - 1);
      value = number == kNew ? values_.emplace_back(graph_.constant(read_constant())) : values_[number];
      if (value == nullptr) fail("a value is used outside its region");
    }
    return values;
  }

  Tensor read_constant() {
    const auto dtype = in_.read<DType>();
    auto shape = in_.read<Shape>();
    if (dtype == DType::String) {
      std::vector<std::string> texts;
      for (int64_t left = checked_count(shape); left > 0; --left) texts.push_back(in_.read<std::string>());
      return Tensor::of_strings(std::move(shape), std::move(texts));
    }
    auto strides = in_.read<Shape>();
    const auto offset = in_.read<int64_t>();
    const int64_t weight = in_.read_within(kNew, std::ssize(weights_) - 1);
    const Tensor memory =
        weight == kNew ? copy_elements(dtype, in_.read<std::string_view>()) : weights_[weight];
    expect_dtype({.dtype = memory.dtype()}, dtype, "a weight");
    return view_within(memory, std::move(shape), std::move(strides), offset);
  }

  Values read_node(Builder& b, const Values& inputs) {
    Values outputs = b.add_all(read_op(in_, inputs), inputs);
    for (const Value* output : outputs) read_bindings(in_, output);
    return outputs;
  }

  Dims read_numbers(Dims& fresh, bool are_sizes) {
    Dims numbers(in_.read_count());
    for (Dim& number : numbers) {
      if (in_.read<Claim>() == Claim::Size) {
        in_(number);
        continue;
      }
      const int64_t low = in_.read_within(are_sizes ? 0 : INT64_MIN, 1);
      number = fresh.emplace_back(graph_.new_symbol("n", {low, in_.read_within(low, INT64_MAX)}));
      in_.introduce(number);
    }
    return numbers;
  }

  Claims read_claims(const Values& like, const Region* outer) {
    Claims claims;
    for (const Value* value : like) {
      Fact& fact = claims.facts.emplace_back(tensor_fact(value->dtype(), read_numbers(claims.fresh, true)));
      in_(fact.elements);
      if (in_.read<bool>()) fact.contents = read_numbers(claims.fresh, false);
      if (!is_well_formed(fact)) fail("the fact of a state or a branch's result is malformed");
      for (const Dims& numbers : {fact.shape, fact.contents.value_or(Dims())}) {
        for (const Dim& number : numbers) {
          if (std::ranges::count(claims.fresh, number) == 0) expect_bound(number, outer);
        }
      }
      for (const std::optional<Dim>& size : fact.elements.value_or(Elements()).shape)
        expect_bound(size.value_or(0), outer);
    }
    return claims;
  }

  void expect_bound(const Dim& number, const Region* region) const {
    for (const int symbol : number.symbols()) {
      if (!region->is_within(graph_.symbol_region(symbol))) fail("a size is used where it has no value");
    }
  }

  void require_results(const Claims& claims, Region* region, const Sources& sources) {
    Builder b(graph_, region);
    b.sources = sources;
    claims.require_of(b, region->results());
  }

  Values insert(const Builder& b, OpPtr op, const Values& inputs, Facts facts, std::vector<Region*> regions) {
    Node* node = graph_.insert(b.position(), std::move(op), inputs, std::move(facts), std::move(regions));
    node->sources = b.sources;
    return node->outputs;
  }

  Values read_if(const Builder& b) {
    const auto op = std::make_shared<If>(in_.read<Dim>());
    const std::vector<Region*> regions{graph_.new_region(b.region()), graph_.new_region(b.region())};
    for (Region* region : regions) read_region(region);
    const Claims claims = read_claims(regions[0]->results(), b.region());
    for (Region* region : regions) require_results(claims, region, b.sources);
    return insert(b, op, {}, claims.facts, regions);
  }

  Values read_loop(Builder& b, const Values& inputs) {
    const auto trips = in_.read<Dim>();
    const auto enter = in_.read<Dim>();
    Region* body = graph_.new_region(b.region());
    const Dim iteration = graph_.new_symbol("i", {0, std::max<int64_t>(trips.bounds().high, 1) - 1});
    graph_.bind_iteration(iteration, body);
    in_.introduce(iteration);
    const Claims states = read_claims(inputs, b.region());
    for (const Fact& fact : states.facts) values_.push_back(graph_.add_param(body, fact));
    read_region(body);
    const auto repeat = in_.read<Dim>();
    expect_bound(repeat, body);
    const Claims outputs = read_claims(inputs, b.region());
    for (const Claims* claims : {&states, &outputs}) {
      claims->require_of(b, inputs);
      require_results(*claims, body, b.sources);
    }
    return insert(b, std::make_shared<Loop>(iteration, trips, enter, repeat), inputs, outputs.facts, {body});
  }

  Decoder& in_;
  Graph& graph_;
  Weights weights_;
  /// By their stored numbers; null once their region has ended.
  Values values_;
  int source_count_ = 0;
  int depth_ = 0;
};

}  // namespace

void read_parameters(Decoder& in, const Graph& graph) {
  for (const Value* param : graph.root()->params) read_bindings(in, param);
}

void read_nodes(Decoder& in, Graph& graph, Weights weights) {
  GraphReader(in, graph, weights).read_region(graph.root());
  verify(graph);
  sweep(graph);
}

}  // namespace unbent::ops
