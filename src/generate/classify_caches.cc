// How each cache grows and where its axes are, and from that, which sequences may share a run.

#include <algorithm>
#include <set>

#include "base/check.h"
#include "compile/stage.h"
#include "generate/ports.h"

namespace unbent::generation {
namespace {

using Kind = CachePort::Kind;
using Dimension = ValueInfo::Dimension;
using onnx::kAbsent;
using onnx::SourceNode;
using onnx::ValueId;

/// An operator that takes keys and values [batch, heads, length, width] at `past` and the next input, and
/// gives them with the new positions as outputs 1 and 2.
struct CachingOperator {
  std::string_view domain;
  std::string_view name;
  size_t past;
};

constexpr CachingOperator kAttention{"", "Attention", 4};
constexpr CachingOperator kMultiHead{"com.microsoft", "MultiHeadAttention", 6};
constexpr CachingOperator kGroupQuery{"com.microsoft", "GroupQueryAttention", 3};
constexpr CachingOperator kSparse{"com.microsoft", "SparseAttention", 3};
constexpr int kLengthAxis = 2;
constexpr size_t kMultiHeadPastLength = 8;
constexpr size_t kGroupQueryLastPositions = 5;
constexpr size_t kGroupQueryBias = 10;

bool is(const SourceNode& node, const CachingOperator& op) {
  return node.op_type == op.name && node.domain == op.domain;
}

ValueId at(const onnx::ValueIds& ids, size_t index) { return index < ids.size() ? ids[index] : kAbsent; }

bool extends(const SourceNode& node, const CachingOperator& op, ValueId past, ValueId present) {
  const auto does = [&](size_t which) {
    return at(node.inputs, op.past + which) == past && at(node.outputs, 1 + which) == present;
  };
  return is(node, op) && (does(0) || does(1));
}

int64_t integer(const SourceNode& node, std::string_view name) {
  const onnx::Attribute* attribute = node.find(name);
  const auto* value = attribute != nullptr ? std::get_if<int64_t>(&attribute->content) : nullptr;
  return value != nullptr ? *value : 0;
}

bool is_fixed(const Dimension& size) { return std::holds_alternative<int64_t>(size); }

class Classifier {
 public:
  Classifier(const onnx::Model& model, Ports& ports)
      : model_(model), ports_(ports), producers_(model.values.size()), users_(model.values.size()) {
    for (const SourceNode& node : model.graph.nodes) {
      for (const ValueId id : onnx::uses_of(node)) users_[id].push_back(&node);
      for (const ValueId id : node.outputs) {
        if (id != kAbsent) producers_[id] = &node;
      }
    }
    const auto& shape = ports.find(Role::Tokens)->shape;
    if (shape && !shape->empty()) batch_ = shape->front();
  }

  void run() {
    for (CachePort& cache : ports_.caches) {
      find_kind(cache);
      find_axes(cache);
    }
    if (std::ranges::any_of(ports_.caches, is_open)) find_open_sizes();
    ports_.takes_batches = batch_ != Dimension(1) && std::ranges::none_of(ports_.caches, lacks_batch);
    ports_.takes_padding = ports_.takes_batches && takes_padding();
  }

 private:
  static bool is_open(const CachePort& cache) {
    return cache.kind != Kind::Encoder && std::ranges::count(cache.blank, CachePort::kUnknown) > 0;
  }
  static bool lacks_batch(const CachePort& cache) { return cache.batch_axis == CachePort::kNoAxis; }

  ValueId past_of(const CachePort& cache) const {
    return find_port(model_.graph.inputs, cache.past.name)->id;
  }
  ValueId present_of(const CachePort& cache) const {
    return find_port(model_.graph.outputs, cache.present)->id;
  }
  const SourceNode* maker_of(const CachePort& cache) const {
    return present_of(cache) != kAbsent ? producers_[present_of(cache)] : nullptr;
  }

  /// kAbsent unless the model reads it.
  ValueId input_for(Role role) const {
    const ValueInfo* input = ports_.find(role);
    const ValueId id = input != nullptr ? find_port(model_.graph.inputs, input->name)->id : kAbsent;
    return id != kAbsent && model_.values[id].used ? id : kAbsent;
  }

  /// Any other reader would take the buffer's capacity for the sequence's length.
  bool is_read_only_by(ValueId id, const CachingOperator& op) const {
    return std::ranges::all_of(users_[id], [&](const SourceNode* user) { return is(*user, op); });
  }

  void find_kind(CachePort& cache) const {
    for (const Dimension& size : *cache.past.shape)
      cache.blank.push_back(is_fixed(size) ? std::get<int64_t>(size) : CachePort::kUnknown);
    const int rank = static_cast<int>(cache.blank.size());
    const SourceNode* node = maker_of(cache);
    if (cache.kind == Kind::Encoder || node == nullptr) return;
    const ValueId past = past_of(cache);
    const ValueId present = present_of(cache);
    const auto grows = [&](Kind kind, int64_t axis) {
      if (axis < -rank || axis >= rank) return;
      cache.kind = kind;
      cache.length_axis = static_cast<int>(axis < 0 ? axis + rank : axis);
    };
    const auto shares = [&](const CachingOperator& op) {
      const bool can_share = ports_.find(Role::UsesCache) == nullptr && is_read_only_by(past, op) &&
                             is_read_only_by(present, op);
      grows(can_share ? Kind::Shared : Kind::Carried, kLengthAxis);
    };

    if (node->op_type == "Concat" && node->domain.empty() && at(node->inputs, 0) == past) {
      grows(Kind::Appended, integer(*node, "axis"));
    } else if (extends(*node, kAttention, past, present)) {
      grows(Kind::Appended, kLengthAxis);
    } else if (extends(*node, kMultiHead, past, present)) {
      at(node->inputs, kMultiHeadPastLength) != kAbsent ? shares(kMultiHead)
                                                        : grows(Kind::Appended, kLengthAxis);
    } else if (extends(*node, kSparse, past, present)) {
      shares(kSparse);
    } else if (extends(*node, kGroupQuery, past, present)) {
      if (integer(*node, "sliding_window_cache") == 0) return shares(kGroupQuery);
      // Its layout depends on its capacity, which therefore never changes.
      if (rank > kLengthAxis && cache.blank[kLengthAxis] == CachePort::kUnknown)
        cache.blank[kLengthAxis] = std::max<int64_t>(integer(*node, "local_window_size"), 0);
    }
    // A past of a fixed length is no buffer to append to.
    if (cache.kind == Kind::Appended && cache.blank[cache.length_axis] != CachePort::kUnknown)
      cache.kind = Kind::Carried;
  }

  void find_axes(CachePort& cache) const {
    const std::vector<Dimension>& shape = *cache.past.shape;
    std::vector<int> open;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (cache.blank[axis] == CachePort::kUnknown && axis != cache.length_axis) open.push_back(axis);
    }
    auto batch = std::ranges::find_if(open, [&](int axis) { return shape[axis] == batch_; });
    // Some exports have a first axis for batch and heads together.
    const auto* first = shape.empty() ? nullptr : std::get_if<std::string>(&shape.front());
    if (batch == open.end() && (first == nullptr || first->find("head") == std::string::npos))
      batch = std::ranges::find(open, 0);
    if (batch != open.end()) {
      cache.blank[cache.batch_axis = *batch] = 1;
      open.erase(batch);
    }
    const SourceNode* node = maker_of(cache);
    const bool slides = node != nullptr && is(*node, kGroupQuery);
    if (cache.length_axis == CachePort::kNoAxis && open.size() == 1 && !slides) cache.length_axis = open[0];
    if (cache.length_axis != CachePort::kNoAxis)
      cache.blank[cache.length_axis] = std::max<int64_t>(cache.blank[cache.length_axis], 0);
  }

  /// Exports may leave a head's width open. It is that of the new positions, so import tells it.
  void find_open_sizes() {
    onnx::Model probe = model_;
    std::set<ValueId> pasts;
    for (const CachePort& cache : ports_.caches) pasts.insert(past_of(cache));
    for (SourceNode& node : probe.graph.nodes) {
      if (!(is(node, kGroupQuery) || is(node, kSparse)) || !pasts.contains(at(node.inputs, kGroupQuery.past)))
        continue;
      node.inputs.resize(std::max(node.inputs.size(), kGroupQuery.past + 2), kAbsent);
      node.inputs[kGroupQuery.past] = node.inputs[kGroupQuery.past + 1] = kAbsent;
      std::erase_if(node.attributes, [](const auto& each) { return each.name == "sliding_window_cache"; });
    }
    onnx::ValueIds inputs;
    for (const onnx::Port& input : probe.graph.inputs) inputs.push_back(input.id);
    const Hints hints = declared_hints(probe);
    Hints found;
    try {
      found =
          import_stage({probe, probe.graph, 0, inputs, make_up_data(probe, inputs, hints), hints}).plan.hints;
    } catch (const Error&) {
      // The made-up sizes may be at fault. The caller is asked for what stays open.
      return;
    }
    for (CachePort& cache : ports_.caches) {
      const auto present = found.find(present_of(cache));
      if (present == found.end() || present->second.shape.size() != cache.blank.size()) continue;
      for (size_t axis = 0; axis < cache.blank.size(); ++axis) {
        const Dim& size = present->second.shape[axis];
        if (cache.blank[axis] == CachePort::kUnknown && size.is_constant()) cache.blank[axis] = size.value();
      }
    }
  }

  bool depends_on_elements(ValueId id, ValueId source) const {
    std::set<ValueId> seen = {kAbsent};
    for (onnx::ValueIds pending = {id}; !pending.empty();) {
      const ValueId value = pending.back();
      pending.pop_back();
      if (value == source) return true;
      const SourceNode* node = seen.insert(value).second ? producers_[value] : nullptr;
      if (node == nullptr || node->op_type == "Shape" || node->op_type == "Size") continue;
      for (const ValueId input : onnx::uses_of(*node)) pending.push_back(input);
    }
    return false;
  }

  /// Each sequence's positions must come from its own length, not from the longest. GroupQueryAttention
  /// counts the mask, and keeps each sequence at the start of its cache; other attention reads the mask.
  bool takes_padding() const {
    const ValueId mask = input_for(Role::Mask);
    if (mask == kAbsent || input_for(Role::CachePositions) != kAbsent ||
        input_for(Role::PastLength) != kAbsent)
      return false;
    bool has_positions = input_for(Role::Positions) != kAbsent;
    bool counts = false;
    bool appends = false;
    for (const CachePort& cache : ports_.caches) {
      const SourceNode* node = maker_of(cache);
      if (node != nullptr && is(*node, kGroupQuery)) {
        if (at(node->inputs, kGroupQueryBias) != kAbsent ||
            !depends_on_elements(at(node->inputs, kGroupQueryLastPositions), mask))
          return false;
        has_positions |= integer(*node, "do_rotary") != 0;
        counts = true;
      } else if (cache.kind == Kind::Shared) {
        return false;
      }
      if (cache.kind == Kind::Carried && cache.length_axis != CachePort::kNoAxis) return false;
      appends |= cache.kind == Kind::Appended;
    }
    return has_positions && counts != appends;
  }

  const onnx::Model& model_;
  Ports& ports_;
  /// By value, within the main graph.
  std::vector<const SourceNode*> producers_;
  std::vector<std::vector<const SourceNode*>> users_;
  Dimension batch_;
};

}  // namespace

void classify_caches(const onnx::Model& model, Ports& ports) { Classifier(model, ports).run(); }

}  // namespace unbent::generation
