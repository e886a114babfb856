// Checks what a generator's caller gave for the model's inputs.

#include "base/check.h"
#include "base/elements.h"
#include "base/shape.h"
#include "generate/batch.h"

namespace unbent::generation {
namespace {

Shape blank_of(const CachePort& cache, const Feed& given) {
  const auto found = given.find(cache.past.name);
  if (found == given.end()) {
    if (cache.kind != CachePort::Kind::Encoder && std::ranges::count(cache.blank, CachePort::kUnknown) > 0) {
      fail("cannot tell the shape of the cache '{}' from {}: pass an empty one for one sequence, by its name",
           cache.past.name, to_string(cache.blank));
    }
    Shape shape = cache.blank;
    std::ranges::replace(shape, CachePort::kUnknown, 0);
    return shape;
  }
  const auto* tensor = std::get_if<Tensor>(&found->second);
  const auto is_zero = [](double element) { return element == 0; };
  if (tensor == nullptr || tensor->rank() != std::ssize(cache.blank) || !tensor->on_host() ||
      !std::ranges::all_of(to_reals(*tensor), is_zero)) {
    fail("input '{}': a generator makes its own cache, so expected an empty one of rank {}, for its shape",
         cache.past.name, cache.blank.size());
  }
  Shape shape = tensor->shape();
  if (cache.batch_axis != CachePort::kNoAxis) shape[cache.batch_axis] = 1;
  if (cache.has_buffer()) shape[cache.length_axis] = cache.blank[cache.length_axis];
  return shape;
}

/// Sizes alone could agree by chance, so names decide where there are any.
bool has_rows(const ValueInfo& input, const Tensor& given, const ValueInfo& tokens, int64_t sequences) {
  if (given.rank() == 0) return false;
  const auto first = [](const ValueInfo& value) {
    return value.shape && !value.shape->empty() ? value.shape->front() : ValueInfo::Dimension();
  };
  const ValueInfo::Dimension size = first(input);
  const ValueInfo::Dimension batch = first(tokens);
  const auto* name = std::get_if<std::string>(&size);
  if (name != nullptr && size == batch && given.shape()[0] != sequences) {
    fail("input '{}': expected {} rows, as the prompt has, found the shape {}", input.name, sequences,
         to_string(given.shape()));
  }
  if (name != nullptr && std::holds_alternative<std::string>(batch) && size != batch &&
      name->find("batch") == std::string::npos)
    return false;
  return given.shape()[0] == sequences && size != ValueInfo::Dimension(sequences);
}

Datum copy_of(Datum datum) {
  if (auto* tensor = std::get_if<Tensor>(&datum)) *tensor = tensor->clone();
  if (auto* sequence = std::get_if<Sequence>(&datum)) {
    for (Tensor& element : *sequence) element = element.clone();
  }
  return datum;
}

}  // namespace

Setup::Setup(std::shared_ptr<const Decoder> made, const Feed& given, int64_t sequences)
    : decoder(std::move(made)) {
  const Ports& ports = decoder->ports;
  std::vector<std::string> others;
  std::vector<std::string> missing;
  for (const auto& [id, input] : decoder->model.graph.inputs) {
    if (ports.makes(input.name)) continue;
    others.push_back(input.name);
    const auto found = given.find(input.name);
    if (found == given.end() || std::holds_alternative<std::monostate>(found->second)) {
      const bool is_read =
          decoder->later->takes(input.name) || (decoder->first && decoder->first->takes(input.name));
      if (is_read && !input.is_optional && !decoder->model.values[id].overridable)
        missing.push_back(input.name);
      continue;
    }
    const auto* tensor = std::get_if<Tensor>(&found->second);
    if (tensor != nullptr && tensor->dtype() != DType::String &&
        has_rows(input, *tensor, *ports.find(Role::Tokens), sequences)) {
      by_row[input.name] = tensor->clone();
    } else {
      common[input.name] = copy_of(found->second);
    }
  }
  for (const auto& entry : given) {
    const auto is_it = [&](const CachePort& cache) { return cache.past.name == entry.first; };
    if (std::ranges::count(others, entry.first) > 0 || std::ranges::any_of(ports.caches, is_it)) continue;
    if (ports.makes(entry.first)) fail("input '{}': a generator makes this one itself", entry.first);
    fail("'{}' is no option of generate, and no input of the model, whose other inputs are {}", entry.first,
         listed(others));
  }
  if (!missing.empty()) {
    fail(
        "cannot tell what to give for {}. Pass by name an input that is the same at each step; "
        "caches={{INPUT: OUTPUT}} for one that an output continues; or names={{'attention_mask': INPUT}} "
        "for the mask, and likewise for 'position_ids'",
        listed(missing));
  }
  for (const CachePort& cache : ports.caches) blanks.push_back(blank_of(cache, given));
}

}  // namespace unbent::generation
