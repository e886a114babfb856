#include "onnx/read/maps.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/check.h"
#include "onnx/read/declarations.h"

namespace unbent::onnx {
namespace {

bool is(const SourceNode& node, std::string_view op_type) {
  return node.op_type == op_type && node.domain == "ai.onnx.ml";
}

/// The importer refuses a node that has no such list.
void declare_output(const SourceNode& node, ValueInfo& output) {
  for (const std::string_view name : {"classlabels_int64s", "classlabels_strings"}) {
    const Attribute* attribute = node.find(name);
    const TensorPtr labels = attribute != nullptr ? constant_from(*attribute) : nullptr;
    if (!labels || labels->count() == 0) continue;
    output = {.name = output.name,
              .dtype = DType::F32,
              .shape = {{std::monostate(), labels->count()}},
              .labels = labels->clone()};
  }
}

template <class T>
T attribute_of(const SourceNode& node, std::string_view name, const T& fallback = {}) {
  const Attribute* attribute = node.find(name);
  const T* content = attribute != nullptr ? std::get_if<T>(&attribute->content) : nullptr;
  return content != nullptr ? *content : fallback;
}

/// None if the node takes any keys.
template <class Key>
std::vector<Key> keys_read_by(const SourceNode& node) {
  constexpr bool kIsText = std::is_same_v<Key, std::string_view>;
  if (is(node, "DictVectorizer")) {
    const std::string_view name = kIsText ? "string_vocabulary" : "int64_vocabulary";
    auto keys = attribute_of<std::vector<Key>>(node, name);
    if (keys.empty()) fail("a map with such keys needs attribute '{}'", name);
    return keys;
  }
  if constexpr (!kIsText) {
    if (is(node, "CastMap")) {
      if (attribute_of<std::string_view>(node, "map_form") != "SPARSE") return {};
      constexpr int64_t kMostKeys = 1 << 24;
      const auto count = attribute_of<int64_t>(node, "max_map", 1);
      if (count < 1 || count > kMostKeys)
        fail("attribute 'max_map' must be from 1 to {}, but is {}", kMostKeys, count);
      std::vector<Key> keys(count);
      std::iota(keys.begin(), keys.end(), 0);
      return keys;
    }
  }
  fail("only a DictVectorizer can take a map, or a CastMap if its keys are int64");
}

/// Its columns are the keys that any node reads, in order of appearance.
template <class Key>
void declare_input(const Model& model, Port& input) {
  std::vector<Key> labels;
  std::set<Key> seen;
  bool takes_any = false;
  for (const SourceNode& node : model.graph.nodes) {
    if (std::ranges::count(uses_of(node), input.id) == 0) continue;
    try {
      const std::vector<Key> keys = keys_read_by<Key>(node);
      std::ranges::copy_if(keys, std::back_inserter(labels),
                           [&](Key key) { return seen.insert(key).second; });
      takes_any |= keys.empty();
      if (takes_any && !labels.empty()) fail("a map that a dense CastMap takes cannot also be read by key");
    } catch (const Error& error) {
      model.blame(node, error.what());
    }
  }
  input.declared.shape = {{{}, labels.empty() ? ValueInfo::Dimension() : std::ssize(labels)}};
  input.declared.labels = constant_from({.content = std::move(labels)})->clone();
}

}  // namespace

void declare_maps(Model& model) {
  for (Port& output : model.graph.outputs) {
    for (const std::vector<SourceNode>* nodes : {&model.graph.nodes, &model.static_nodes}) {
      for (const SourceNode& node : *nodes) {
        if (is(node, "ZipMap") && !node.outputs.empty() && output.id == node.outputs.front())
          declare_output(node, output.declared);
      }
    }
  }
  for (Port& input : model.graph.inputs) {
    const std::optional<Tensor>& keys = input.declared.labels;
    if (!keys) continue;
    if (std::ranges::count(model.graph.outputs, input.id, &Port::id) > 0)
      fail("the map '{}' cannot be an output too", input.declared.name);
    keys->dtype() == DType::String ? declare_input<std::string_view>(model, input)
                                   : declare_input<int64_t>(model, input);
  }
}

}  // namespace unbent::onnx
