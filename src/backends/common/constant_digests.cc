#include "backends/common/constant_digests.h"

#include <algorithm>

#include "backends/common/weight_cache.h"

namespace unbent {
namespace {

std::string to_text(const Digest& digest) { return fmt::format("{:016x}{:016x}", digest.high, digest.low); }

}  // namespace

void ConstantDigests::add(const Node& node) {
  if (std::string text; describe(node, text)) name(node.outputs, text);
}

std::optional<std::string> ConstantDigests::of(const Value* value) const {
  const auto found = digests_.find(value);
  return found != digests_.end() ? std::optional(found->second) : std::nullopt;
}

bool ConstantDigests::describe(const Node& node, std::string& text) {
  if (!constants_of(node.op->sizes())) return false;
  text += to_text(node.op->digest());
  if (!describe(node.inputs, text)) return false;
  for (const Region* region : node.regions) {
    // With its place in the text, lest the parameters of nested regions be taken for each other.
    if (!name(region->params, text + "parameter")) return false;
    for (const Node* inner : region->nodes()) {
      if (!describe(*inner, text)) return false;
      text = to_text(digest_of(text));
      if (!name(inner->outputs, text)) return false;
    }
    if (!describe(region->results(), text)) return false;
  }
  return true;
}

bool ConstantDigests::describe(const Values& values, std::string& text) {
  text += '(';
  for (const Value* value : values) {
    // A string's element is an address, which another string may have later.
    if (value->constant() != nullptr && value->dtype() != DType::String && !digests_.contains(value))
      digests_[value] = WeightCache::fingerprint(*value->constant());
    if (!digests_.contains(value)) return false;
    text += digests_[value] + ' ';
  }
  text += ')';
  return true;
}

bool ConstantDigests::name(const Values& values, std::string_view text) {
  const auto is_plain = [](const Value* value) {
    return value->bindings.empty() && !value->is_sequence() && constants_of(value->shape());
  };
  if (!std::ranges::all_of(values, is_plain)) return false;
  const std::string digest = to_text(digest_of(text));
  for (size_t i = 0; i < values.size(); ++i)
    digests_[values[i]] = fmt::format("{}#{}{}", digest, i, to_string(values[i]->fact));
  return true;
}

}  // namespace unbent
