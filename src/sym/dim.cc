#include <algorithm>
#include <map>

#include "sym/node.h"

namespace unbent {
namespace {

using Kind = Dim::Kind;

/// No tensor has more elements (see checked_count).
constexpr int64_t kLargestSize = int64_t{1} << 56;
constexpr int64_t kLargestSafeConstant = int64_t{1} << 44;
constexpr int kLongestText = 48;

bool is_unbounded(int64_t bound) { return bound == INT64_MIN || bound == INT64_MAX; }

/// `open` is the end of int64 that means "no bound" on this side.
int64_t add_bounds(int64_t a, int64_t b, int64_t open) {
  int64_t sum = 0;
  return a == open || b == open || __builtin_add_overflow(a, b, &sum) ? open : sum;
}

int64_t multiply_bounds(int64_t a, int64_t b) {
  int64_t result = 0;
  if (a == 0 || b == 0) return 0;
  if (!is_unbounded(a) && !is_unbounded(b) && !__builtin_mul_overflow(a, b, &result)) return result;
  return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
}

Bounds combine(Kind kind, Bounds a, Bounds b) {
  switch (kind) {
    case Kind::Sum:
      return {add_bounds(a.low, b.low, INT64_MIN), add_bounds(a.high, b.high, INT64_MAX)};
    case Kind::Product: {
      const auto [low, high] = std::minmax({multiply_bounds(a.low, b.low), multiply_bounds(a.low, b.high),
                                            multiply_bounds(a.high, b.low), multiply_bounds(a.high, b.high)});
      return {low, high};
    }
    case Kind::FloorDiv:
      if (b.low > 0 && b.low == b.high) {
        const auto divide = [&](int64_t bound) {
          return is_unbounded(bound) ? bound : apply(kind, bound, b.low);
        };
        return {divide(a.low), divide(a.high)};
      }
      return b.low >= 0 ? Bounds{std::min<int64_t>(a.low, 0), std::max<int64_t>(a.high, 0)} : Bounds{};
    case Kind::Mod:
      return b.low >= 0 ? Bounds{0, is_unbounded(b.high) ? b.high : std::max<int64_t>(b.high - 1, 0)}
                        : Bounds{};
    case Kind::Min:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Kind::Max:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Kind::Select:
      return {std::min(a.low, b.low), std::max(a.high, b.high)};
    default:
      return {0, 1};
  }
}

void set_bounds(Dim::Node& node) {
  const std::span<const Dim> operands = std::span(node.operands).subspan(node.kind == Kind::Select ? 1 : 0);
  node.bounds = operands[0].bounds();
  for (const Dim& operand : operands.subspan(1))
    node.bounds = combine(node.kind, node.bounds, operand.bounds());

  const bool risky = std::ranges::any_of(operands, [](const Dim& operand) {
    return operand.is_constant()
               ? operand.value() > kLargestSafeConstant || operand.value() < -kLargestSafeConstant
               : DimFactory::may_overflow(operand);
  });
  const bool arithmetic = node.kind == Kind::Sum || node.kind == Kind::Product;
  if (arithmetic && (risky || node.bounds.low > kLargestSize || node.bounds.high < -kLargestSize)) {
    node.bounds = {};
    node.may_overflow = true;
  } else {
    node.may_overflow = risky && (node.bounds.low < -kLargestSize || node.bounds.high > kLargestSize);
  }
}

int64_t evaluate_shared(const Dim& dim, FunctionRef<int64_t(int)> value_of,
                        std::map<const void*, int64_t>& known) {
  if (dim.is_constant()) return dim.value();
  if (dim.kind() == Kind::Symbol) return value_of(dim.symbol_id());
  // A large expression shares its parts, and would take exponential time as a tree.
  const Dim::Node* node = DimFactory::node(dim);
  const bool large = node->weight > kLongestText;
  if (const auto found = known.find(node); found != known.end()) return found->second;
  int64_t result = evaluate_shared(node->operands[0], value_of, known);
  if (node->kind == Kind::Select) {
    result = evaluate_shared(node->operands[result != 0 ? 1 : 2], value_of, known);
  } else {
    for (const Dim& operand : dim.operands().subspan(1)) {
      result = apply(node->kind, result, evaluate_shared(operand, value_of, known));
    }
  }
  if (large) known.emplace(node, result);
  return result;
}

std::string join(std::span<const Dim> operands, std::string_view separator, bool bracket_sums = false) {
  std::string text;
  for (const Dim& operand : operands) {
    if (!text.empty()) text += separator;
    text += bracket_sums && operand.kind() == Kind::Sum ? "(" + to_string(operand) + ")" : to_string(operand);
  }
  return text;
}

}  // namespace

Dim DimFactory::wrap(Dim::Node node) {
  Dim dim;
  dim.node_ = std::make_shared<const Dim::Node>(std::move(node));
  return dim;
}

Dim DimFactory::make(Kind kind, Dims operands) {
  Dim::Node node{.kind = kind, .operands = std::move(operands), .weight = 0};
  set_bounds(node);
  if (node.bounds.low == node.bounds.high && !is_unbounded(node.bounds.low)) return node.bounds.low;

  std::vector<Digest> parts{{static_cast<uint64_t>(kind), 1}};
  for (const Dim& operand : node.operands) {
    parts.push_back(operand.digest());
    node.symbols.insert(node.symbols.end(), operand.symbols().begin(), operand.symbols().end());
    node.depth = std::max(node.depth, operand.depth() + 1);
    node.weight = std::min(node.weight + (operand.node_ ? operand.node_->weight : 1), kLongestText + 1);
  }
  if (node.depth > kMaxDimDepth) fail("a size is computed by more than {} nested operations", kMaxDimDepth);
  std::ranges::sort(node.symbols);
  node.symbols.erase(std::unique(node.symbols.begin(), node.symbols.end()), node.symbols.end());
  node.digest = digest_of(parts.data(), parts.size() * sizeof(Digest));
  return wrap(std::move(node));
}

Dim Dim::symbol(int id, std::string name, Bounds bounds) {
  const bool is_data = bounds.low == INT64_MIN;
  if (!is_data) bounds.high = std::max(bounds.low, std::min(bounds.high, kLargestSize));
  const Digest digest = digest_of(fmt::format("{}:{}", id, name));
  return DimFactory::wrap({.digest = digest,
                           .bounds = bounds,
                           .symbols = {id},
                           .name = std::move(name),
                           .may_overflow = is_data});
}

Kind Dim::kind() const { return node_ ? node_->kind : Kind::Constant; }
std::span<const Dim> Dim::operands() const { return node_ ? node_->operands : std::span<const Dim>(); }
std::span<const int> Dim::symbols() const { return node_ ? node_->symbols : std::span<const int>(); }
Bounds Dim::bounds() const { return node_ ? node_->bounds : Bounds{value_, value_}; }
Digest Dim::digest() const { return node_ ? node_->digest : Digest{static_cast<uint64_t>(value_), 0}; }
int Dim::depth() const { return node_ ? node_->depth : 0; }
bool Dim::same(const Dim& other) const {
  return node_ && other.node_ && node_->digest == other.node_->digest;
}

int Dim::symbol_id() const {
  UNBENT_CHECK(kind() == Kind::Symbol);
  return node_->symbols[0];
}

int64_t Dim::evaluate(FunctionRef<int64_t(int)> value_of) const {
  std::map<const void*, int64_t> known;
  return evaluate_shared(*this, value_of, known);
}

int64_t apply(Kind kind, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (kind) {
    case Kind::Sum:
      return static_cast<int64_t>(x + y);
    case Kind::Product:
      return static_cast<int64_t>(x * y);
    case Kind::FloorDiv:
      if (b == 0 || b == -1) return static_cast<int64_t>(x * y);
      return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
    case Kind::Mod:
      if (b == 0 || b == -1) return 0;
      return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
    case Kind::Min:
      return std::min(a, b);
    case Kind::Max:
      return std::max(a, b);
    case Kind::Less:
      return a < b ? 1 : 0;
    default:
      UNBENT_CHECK(kind == Kind::Equal);
      return a == b ? 1 : 0;
  }
}

std::optional<std::vector<int64_t>> constants_of(std::span<const Dim> dims) {
  if (!std::ranges::all_of(dims, &Dim::is_constant)) return std::nullopt;
  std::vector<int64_t> values(dims.size());
  std::ranges::transform(dims, values.begin(), &Dim::value);
  return values;
}

std::string to_string(const Dim& dim) {
  if (dim.is_constant()) return std::to_string(dim.value());
  const Dim::Node& node = *dim.node_;
  if (node.weight > kLongestText) return fmt::format("#{:016x}{:016x}", node.digest.high, node.digest.low);
  const auto call = [&](std::string_view name) {
    return fmt::format("{}({})", name, join(node.operands, ", "));
  };
  switch (node.kind) {
    case Kind::Sum:
      return join(node.operands, " + ");
    case Kind::Product:
      return join(node.operands, "*", true);
    case Kind::FloorDiv:
      return call("div");
    case Kind::Mod:
      return call("mod");
    case Kind::Min:
      return call("min");
    case Kind::Max:
      return call("max");
    case Kind::Less:
      return "(" + join(node.operands, " < ") + ")";
    case Kind::Equal:
      return "(" + join(node.operands, " == ") + ")";
    case Kind::Select:
      return call("select");
    default:
      return node.name;
  }
}

std::string to_string(const Dims& dims) { return "[" + join(dims, ", ") + "]"; }

}  // namespace unbent
