#pragma once

#include "base/formula.h"
#include "ir/graph.h"

namespace unbent::passes {

/// An element-wise expression, followed through Maps however they divide it between them.
class Term {
 public:
  explicit Term(Value* value);

  /// Input, if no Map makes it.
  Fn fn() const { return step() != nullptr ? step()->fn : Fn::Input; }
  Term operator[](int operand) const { return {map_, step()->args[operand]}; }

  DType dtype() const { return step() != nullptr ? step()->dtype : value_->dtype(); }

  /// The value that holds it; null for a step inside a Map.
  Value* value() const { return value_; }
  /// Of a float literal.
  std::optional<double> literal() const;

  bool operator==(const Term& other) const {
    return value_ == other.value_ && map_ == other.map_ && index_ == other.index_;
  }

 private:
  Term(const Node* map, int index);
  const Step* step() const;

  Value* value_ = nullptr;
  const Node* map_ = nullptr;
  int index_ = 0;
};

/// The other operand and the literal, if the term is a commutative `fn` of those two.
std::optional<std::pair<Term, double>> with_literal(const Term& term, Fn fn);

}  // namespace unbent::passes
