#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/check.h"
#include "base/digest.h"
#include "base/function_ref.h"

namespace unbent {

/// Inclusive. The ends of int64 mean "no bound".
struct Bounds {
  int64_t low = INT64_MIN;
  int64_t high = INT64_MAX;
};

/// An int64 that may depend on symbols: a size, an index or a truth value (0 or 1).
///
/// Expressions are kept in a normal form, so `==` asks whether two are provably equal. Every
/// operation is total: sums and products wrap, and a division or remainder by zero gives zero.
class Dim {
 public:
  enum class Kind : uint8_t { Constant, Symbol, Sum, Product, FloorDiv, Mod, Min, Max, Less, Equal, Select };

  Dim(int64_t value = 0) : value_(value) {}

  /// `id` and `name` are both unique in a graph. A symbol with no lower bound is arbitrary data:
  /// no rule that overflow could break is applied to it.
  static Dim symbol(int id, std::string name, Bounds bounds);

  bool is_constant() const { return !node_; }
  /// Of a constant.
  int64_t value() const {
    UNBENT_CHECK(is_constant());
    return value_;
  }
  Kind kind() const;
  /// Sum and Product have two or more, Select has three, the other operations two.
  std::span<const Dim> operands() const;
  int symbol_id() const;
  /// The ids of the symbols in it, sorted.
  std::span<const int> symbols() const;
  Bounds bounds() const;
  /// Equal for equal expressions only.
  Digest digest() const;
  /// How deeply operations nest. Past kMaxDimDepth, building one throws Error.
  int depth() const;

  bool operator==(const Dim& other) const {
    return node_ || other.node_ ? same(other) : value_ == other.value_;
  }

  int64_t evaluate(FunctionRef<int64_t(int symbol_id)> value_of) const;

  struct Node;

 private:
  friend struct DimFactory;
  friend std::string to_string(const Dim& dim);

  bool same(const Dim& other) const;

  int64_t value_;
  std::shared_ptr<const Node> node_;
};

using Dims = std::vector<Dim>;

inline constexpr int kMaxDimDepth = 1000;

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);
/// Rounds down.
Dim floor_div(const Dim& a, const Dim& b);
/// Rounds up, for any signs.
Dim ceil_div(const Dim& a, const Dim& b);
/// Rounds towards zero.
Dim trunc_div(const Dim& a, const Dim& b);
/// Has the sign of `b`.
Dim mod(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
Dim sum(std::span<const Dim> dims);
Dim product(std::span<const Dim> dims);

// Truth values. `less(a, b) == 1` asks for proof; `== 0` asks for proof of the opposite.
Dim less(const Dim& a, const Dim& b);
Dim less_equal(const Dim& a, const Dim& b);
Dim equal(const Dim& a, const Dim& b);
Dim negate(const Dim& truth);
Dim both(const Dim& a, const Dim& b);
Dim either(const Dim& a, const Dim& b);
Dim select(const Dim& truth, const Dim& if_true, const Dim& if_false);

/// The size that `a` and `b` broadcast to, provided that `broadcasts(a, b)` holds.
Dim broadcast(const Dim& a, const Dim& b);
Dim broadcasts(const Dim& a, const Dim& b);

/// The value of an operation of two operands; Sum and Product too.
int64_t apply(Dim::Kind kind, int64_t a, int64_t b);

/// The values, if all are constants.
std::optional<std::vector<int64_t>> constants_of(std::span<const Dim> dims);

/// Different expressions have different text; a very long one is cut down to its digest.
std::string to_string(const Dim& dim);
std::string to_string(const Dims& dims);

}  // namespace unbent

template <>
struct fmt::formatter<unbent::Dim> : fmt::formatter<fmt::string_view> {
  auto format(const unbent::Dim& dim, format_context& context) const {
    return formatter<fmt::string_view>::format(to_string(dim), context);
  }
};
