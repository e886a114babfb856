#pragma once

#include "ops/build.h"

namespace unbent::ops {

/// A value with its builder, so that a composite operator reads as its formula. Operators broadcast
/// as NumPy's do, and a number or a Dim takes the dtype of the Expr beside it.
class Expr {
 public:
  Expr(Builder& b, Value* value) : b_(&b), value_(value) {}

  operator Value*() const { return value_; }
  Value* operator->() const { return value_; }
  Builder& builder() const { return *b_; }

  Expr apply(Fn fn) const { return with(ops::apply(*b_, fn, {value_})); }
  Expr to(DType dtype) const { return with(ops::cast(*b_, value_, dtype)); }
  /// Applies Cast, CastUnsaturated or Bitcast.
  Expr convert(Fn fn, DType dtype) const;
  /// Floats narrower than float32 become float32.
  Expr widened() const;
  /// As `widened`, and integers become a float that holds them well.
  Expr floated() const;

  Expr reshape(Dims shape) const { return with(ops::reshape(*b_, value_, std::move(shape))); }
  Expr with_rank(int rank) const { return with(ops::with_rank(*b_, value_, rank)); }
  /// Surrounds its axes with ones of size 1, so that they start at `axis` of `rank`.
  Expr placed(int axis, int rank) const;
  Expr unsqueeze(int axis) const { return with(ops::unsqueeze(*b_, value_, axis)); }
  Expr squeeze(int axis) const { return with(ops::squeeze(*b_, value_, axis)); }
  Expr transpose(std::vector<int> order) const { return with(ops::transpose(*b_, value_, std::move(order))); }
  Expr move_axis(int from, int to) const { return with(ops::move_axis(*b_, value_, from, to)); }
  Expr expand(Dims shape) const { return with(ops::expand(*b_, value_, std::move(shape))); }
  Expr slice(int axis, const Dim& start, const Dim& count, const Dim& step = 1) const {
    return with(ops::slice(*b_, value_, axis, start, count, step));
  }
  /// Drops the axis.
  Expr at(int axis, const Dim& index) const { return slice(axis, index, 1).squeeze(axis); }
  Expr gather(Value* indices, int axis) const { return with(ops::gather(*b_, value_, indices, axis)); }
  /// With zeros, along one axis.
  Expr pad(int axis, const Dim& before, const Dim& after) const;

  /// Keeps the axes.
  Expr reduce(ops::Reduction reduction, std::vector<int> axes) const {
    return with(ops::reduce(*b_, reduction, value_, std::move(axes)));
  }
  Expr sum(std::vector<int> axes) const { return reduce(ops::Reduction::Sum, std::move(axes)); }
  Expr mean(std::vector<int> axes) const { return reduce(ops::Reduction::Mean, std::move(axes)); }
  Expr matmul(Value* right) const { return with(ops::matmul(*b_, value_, right)); }

  /// Another value of the same builder.
  Expr with(Value* value) const { return {*b_, value}; }

 private:
  Builder* b_;
  Value* value_;
};

class ExprOrNumber {
 public:
  ExprOrNumber(const Expr& expr) : held_(expr) {}
  ExprOrNumber(const Dim& size) : held_(size) {}
  ExprOrNumber(int64_t number) : held_(Dim(number)) {}
  ExprOrNumber(int number) : held_(Dim(number)) {}
  ExprOrNumber(double number) : held_(number) {}

  const Expr* expr() const { return std::get_if<Expr>(&held_); }
  /// Itself if it is an Expr, else a scalar of the dtype of `other`.
  Expr beside(const Expr& other) const;

 private:
  std::variant<Expr, Dim, double> held_;
};

/// At least one of `left` and `right` is an Expr.
Expr combine(Fn fn, const ExprOrNumber& left, const ExprOrNumber& right);
Expr where(const Expr& condition, const ExprOrNumber& left, const ExprOrNumber& right);

inline Expr minimum(const ExprOrNumber& a, const ExprOrNumber& b) { return combine(Fn::Min, a, b); }
inline Expr maximum(const ExprOrNumber& a, const ExprOrNumber& b) { return combine(Fn::Max, a, b); }
inline Expr equals(const ExprOrNumber& a, const ExprOrNumber& b) { return combine(Fn::Equal, a, b); }
inline Expr clamp(const Expr& x, const ExprOrNumber& low, const ExprOrNumber& high) {
  return minimum(maximum(x, low), high);
}

/// The sizes of the axes from `first` to just before `end`.
Dims dims_between(const Value* x, int first, int end);

/// 0, 1 and so on as int64, along `axis` of `rank`.
Expr counting(Builder& b, const Dim& count, int axis = 0, int rank = 1);
/// A scalar: 0, false or the empty string.
Expr zero(Builder& b, DType dtype);
/// Broadcasts the parts to `shape` and joins them along a new last axis.
Expr stack(Builder& b, const Values& parts, const Dims& shape);

/// The int64 positions of the true elements of a Bool vector.
Expr true_positions(const Expr& truths);
/// The last int64 position in the vector `keys` of each element of `x`, or -1.
Expr find_keys(const Tensor& keys, const Expr& x);

// Templates, because the built-in operators on Value* would otherwise be the better match.
template <class A, class B>
concept HasExpr = std::is_same_v<A, Expr> || std::is_same_v<B, Expr>;

// clang-format off
template <class A, HasExpr<A> B> Expr operator+(const A& a, const B& b) { return combine(Fn::Add, a, b); }
template <class A, HasExpr<A> B> Expr operator-(const A& a, const B& b) { return combine(Fn::Sub, a, b); }
template <class A, HasExpr<A> B> Expr operator*(const A& a, const B& b) { return combine(Fn::Mul, a, b); }
template <class A, HasExpr<A> B> Expr operator/(const A& a, const B& b) { return combine(Fn::Div, a, b); }
template <class A, HasExpr<A> B> Expr operator%(const A& a, const B& b) { return combine(Fn::Mod, a, b); }
template <class A, HasExpr<A> B> Expr operator&(const A& a, const B& b) { return combine(Fn::And, a, b); }
template <class A, HasExpr<A> B> Expr operator|(const A& a, const B& b) { return combine(Fn::Or, a, b); }
template <class A, HasExpr<A> B> Expr operator<(const A& a, const B& b) { return combine(Fn::Less, a, b); }
template <class A, HasExpr<A> B> Expr operator>(const A& a, const B& b) { return combine(Fn::Less, b, a); }
template <class A, HasExpr<A> B> Expr operator<=(const A& a, const B& b) { return combine(Fn::LessEqual, a, b); }
template <class A, HasExpr<A> B> Expr operator>=(const A& a, const B& b) { return combine(Fn::LessEqual, b, a); }
// clang-format on
inline Expr operator-(const Expr& x) { return x.apply(Fn::Neg); }
inline Expr operator!(const Expr& x) { return x.apply(Fn::Not); }

}  // namespace unbent::ops
