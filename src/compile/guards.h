#pragma once

#include <map>

#include "ir/fact.h"

namespace unbent {

/// The part of a datum's type that a compiled graph cannot leave open.
struct Form {
  enum class Kind : uint8_t { Absent, Tensor, EmptySequence, Sequence, MixedSequence };

  Kind kind = Kind::Absent;
  /// For all but an absent value and an empty sequence.
  DType dtype = DType::F32;
  /// Of a tensor, or of all the elements of a sequence.
  int rank = 0;

  bool operator==(const Form&) const = default;
};

Form form_of(const Datum& datum);

/// A number in the inputs of a stage: a size, the length of a sequence, or an element.
struct Place {
  int input = 0;
  int index = 0;
  bool is_element = false;

  int64_t read(std::span<const Datum> inputs) const;
};

/// What a variant of a stage assumes of its inputs.
struct Guards {
  std::vector<std::pair<int, Form>> forms;
  std::vector<std::pair<Place, Bounds>> ranges;
  std::vector<std::pair<Place, Place>> equalities;
  /// Inputs that must equal a dense tensor bit for bit.
  std::vector<std::pair<int, Tensor>> tensors;
  /// Expressions over `symbols`, and the values that they must have.
  std::vector<std::pair<Dim, int64_t>> expressions;
  std::map<int, Place> symbols;

  bool hold_for(std::span<const Datum> inputs) const;
  int64_t evaluate(const Dim& expression, std::span<const Datum> inputs) const;
};

}  // namespace unbent
