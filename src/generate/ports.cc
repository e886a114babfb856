#include "generate/ports.h"

#include <algorithm>

#include "base/check.h"

namespace unbent::generation {
namespace {

/// For each Role: what users call it, and another name that exporters give it.
constexpr std::array<std::array<std::string_view, 2>, kRoles> kRoleNames = {{
    {"input_ids", "decoder_input_ids"},
    {"attention_mask", "decoder_attention_mask"},
    {"position_ids", "decoder_position_ids"},
    {"cache_position", "cache_positions"},
    {"past_sequence_length", "past_seq_len"},
    {"logits_to_keep", "num_logits_to_keep"},
    {"use_cache_branch", "use_past"},
}};
constexpr std::string_view kLogits = "logits";

/// What the name of a cache starts with as an input, and as an output.
constexpr std::array<std::string_view, 2> kCachePrefixes[] = {{"past_key_values", "present"},
                                                              {"past", "present"}};

std::string names_of(const std::vector<onnx::Port>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const onnx::Port& port : ports) names.push_back(port.declared.name);
  return listed(names);
}

const onnx::Port& expect_port(const std::vector<onnx::Port>& ports, const std::string& name,
                              std::string_view side) {
  const onnx::Port* port = find_port(ports, name);
  if (port == nullptr) fail("the model has no {} '{}'; it has {}", side, name, names_of(ports));
  return *port;
}

/// The port that the caller named for `usual`, or else the one of that name.
const onnx::Port* find_named(const std::vector<onnx::Port>& ports, std::string_view side,
                             const DecoderNames& given, std::string_view usual) {
  const auto renamed = given.names.find(std::string(usual));
  return renamed != given.names.end() ? &expect_port(ports, renamed->second, side) : find_port(ports, usual);
}

void expect_known_roles(const DecoderNames& given) {
  std::vector<std::string> known = {std::string(kLogits)};
  for (const auto& names : kRoleNames) known.emplace_back(names[0]);
  for (const auto& [usual, name] : given.names) {
    if (std::ranges::count(known, usual) == 0)
      fail("names: expected a key among {}, found '{}'", listed(known), usual);
  }
}

void expect_numbers(const ValueInfo& input) {
  if (input.is_sequence || !input.dtype || input.dtype == DType::String)
    fail("input '{}': a generator makes only tensors of numbers", input.name);
}

const onnx::Port* find_present(const onnx::Model& model, const DecoderNames& given, const std::string& past) {
  if (const auto named = given.caches.find(past); named != given.caches.end())
    return &expect_port(model.graph.outputs, named->second, "output");
  for (const auto& [as_input, as_output] : kCachePrefixes) {
    if (!past.starts_with(as_input)) continue;
    const std::string name = std::string(as_output) + past.substr(as_input.size());
    if (const onnx::Port* present = find_port(model.graph.outputs, name)) return present;
  }
  return nullptr;
}

bool is_of_encoder(std::string_view name) {
  return name.find("encoder") != std::string_view::npos || name.find("cross") != std::string_view::npos;
}

}  // namespace

const ValueInfo* Ports::find(Role role) const {
  const std::optional<ValueInfo>& port = roles[static_cast<size_t>(role)];
  return port ? &*port : nullptr;
}

bool Ports::makes(const std::string& input) const {
  return std::ranges::any_of(roles, [&](const auto& port) { return port && port->name == input; }) ||
         std::ranges::any_of(caches, [&](const CachePort& cache) { return cache.past.name == input; });
}

const onnx::Port* find_port(const std::vector<onnx::Port>& ports, std::string_view name) {
  const auto found =
      std::ranges::find_if(ports, [&](const onnx::Port& port) { return port.declared.name == name; });
  return found != ports.end() ? &*found : nullptr;
}

std::string listed(const std::vector<std::string>& names) {
  constexpr size_t kMostShown = 8;
  std::string list = names.empty() ? "none" : "";
  for (size_t i = 0; i < std::min(names.size(), kMostShown); ++i)
    list += fmt::format("{}'{}'", i == 0 ? "" : ", ", names[i]);
  return names.size() > kMostShown ? fmt::format("{} and {} more", list, names.size() - kMostShown) : list;
}

Ports find_ports(const onnx::Model& model, const DecoderNames& given) {
  const std::vector<onnx::Port>& inputs = model.graph.inputs;
  expect_known_roles(given);
  for (const auto& [past, present] : given.caches) expect_port(inputs, past, "input");

  Ports ports;
  for (size_t role = 0; role < kRoles; ++role) {
    const auto& [usual, other] = kRoleNames[role];
    // Beside a decoder's own, the usual name is an encoder's.
    const onnx::Port* port = given.names.contains(std::string(usual)) ? nullptr : find_port(inputs, other);
    if (port == nullptr) port = find_named(inputs, "input", given, usual);
    if (port == nullptr) continue;
    expect_numbers(port->declared);
    if (ports.makes(port->declared.name)) fail("names: input '{}' has two uses", port->declared.name);
    ports.roles[role] = port->declared;
  }
  if (ports.find(Role::Tokens) == nullptr && find_port(inputs, "inputs_embeds") != nullptr)
    fail(
        "expected a model that takes tokens, found one that takes 'inputs_embeds': export it with its "
        "embedding");
  if (ports.find(Role::Tokens) == nullptr) {
    fail("cannot tell which input takes the tokens: pass names={{'input_ids': NAME}} with one of {}",
         names_of(inputs));
  }
  const onnx::Port* logits = find_named(model.graph.outputs, "output", given, kLogits);
  if (logits == nullptr) {
    fail("cannot tell which output has the logits: pass names={{'logits': NAME}} with one of {}",
         names_of(model.graph.outputs));
  }
  ports.logits = logits->declared.name;

  for (const auto& [id, past] : inputs) {
    const onnx::Port* present = ports.makes(past.name) ? nullptr : find_present(model, given, past.name);
    if (present == nullptr) continue;
    // Only a merged decoder has a branch that computes an encoder's caches. Others take them as they are.
    if (is_of_encoder(past.name) && ports.find(Role::UsesCache) == nullptr) continue;
    expect_numbers(past);
    if (!past.shape) fail("input '{}': expected a cache that declares its rank, found none", past.name);
    ports.caches.push_back(
        {.past = past,
         .present = present->declared.name,
         .kind = is_of_encoder(past.name) ? CachePort::Kind::Encoder : CachePort::Kind::Carried});
  }
  return ports;
}

}  // namespace unbent::generation
