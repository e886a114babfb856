#include "ir/graph.h"

namespace unbent {
namespace {

std::string reference_to(const Value* value) {
  if (value->constant() == nullptr) return fmt::format("%{}", value->id);
  constexpr size_t kMostShown = 8;
  const std::optional<Dims>& contents = value->fact.contents;
  return contents && contents->size() <= kMostShown
             ? fmt::format("{} {}", to_string(value->fact), to_string(*contents))
             : to_string(value->fact);
}

std::string definition_of(const Value* value) {
  std::string text = fmt::format("%{}: {}", value->id, to_string(value->fact));
  if (!value->bindings.empty() && value->fact.contents)
    text += " holding " + to_string(*value->fact.contents);
  return text;
}

std::string list_of(const Values& values, std::string (*describe)(const Value*)) {
  std::string text;
  for (const Value* value : values) text += (text.empty() ? "" : ", ") + describe(value);
  return text;
}

void print(const Graph& graph, const Region* region, size_t indent, std::string& text) {
  text += fmt::format("({}) {{\n", list_of(region->params, definition_of));
  for (const Node* node = region->first; node != nullptr; node = node->next) {
    text.append(indent + 2, ' ');
    if (!node->outputs.empty()) text += list_of(node->outputs, definition_of) + " = ";
    text += node->op->name();
    if (const std::string attributes = node->op->attributes(); !attributes.empty())
      text += "{" + attributes + "}";
    text += "(" + list_of(node->inputs, reference_to) + ")";
    for (const Region* inner : node->regions) {
      text += ' ';
      print(graph, inner, indent + 2, text);
    }
    if (!node->sources.empty()) text += "  # " + graph.source_name(node->sources.front());
    if (node->sources.size() > 1) text += fmt::format(" and {} more", node->sources.size() - 1);
    text += '\n';
  }
  text.append(indent, ' ') += '}';
}

}  // namespace

std::string to_string(const Graph& graph) {
  std::string text = "graph";
  print(graph, graph.root(), 0, text);
  return text + "\n";
}

}  // namespace unbent
