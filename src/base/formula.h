#pragma once

#include <unbent/dtype.h>

#include <array>
#include <vector>

namespace unbent {

/// Scalar functions. Operands and result have one dtype, unless a comment says otherwise.
/// Integers wrap; an integer division or remainder by zero gives zero.
enum class Fn : uint8_t {
  // No operands.
  Input,
  Literal,

  // One operand.
  /// To the step's dtype. Floats truncate towards zero and saturate on their way to an integer
  /// (NaN gives 0); narrow floats round to nearest even, and float8 types saturate.
  Cast,
  /// As Cast, but a value too large for a float8 type becomes inf, or NaN if it has none.
  CastUnsaturated,
  /// The same bits as another dtype of the same size.
  Bitcast,
  Neg,
  Abs,
  Sign,
  Floor,
  Ceil,
  /// Halves go to the even neighbour.
  Round,
  Sqrt,
  Exp,
  Log,
  Erf,
  Tanh,
  Sigmoid,
  Softplus,
  Gelu,
  GeluTanh,
  Silu,
  HardSwish,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,
  /// Logical on Bool, bitwise on integers; so are And, Or and Xor.
  Not,
  /// Gives Bool.
  IsNan,

  // Two operands.
  Add,
  Sub,
  Mul,
  /// Integers truncate towards zero.
  Div,
  /// The remainder with the sign of the divisor.
  Mod,
  /// The remainder with the sign of the dividend.
  Rem,
  Pow,
  /// Both give NaN if either operand is.
  Min,
  Max,
  And,
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,
  /// These three give Bool.
  Equal,
  Less,
  LessEqual,

  /// Three operands: a Bool, then what true and false select.
  Select,
};

constexpr int arity(Fn fn) { return fn < Fn::Cast ? 0 : fn < Fn::Add ? 1 : fn < Fn::Select ? 2 : 3; }

std::string_view name_of(Fn fn);

struct Step {
  Fn fn = Fn::Input;
  /// Of the result.
  DType dtype = DType::F32;
  /// Earlier steps; for Input, args[0] is the number of the operand.
  std::array<int, 3> args{};
  /// A Literal of a float dtype, exactly representable in it.
  double real = 0;
  /// A Literal of an integer dtype or Bool.
  int64_t integer = 0;

  bool operator==(const Step&) const = default;
};

/// An element-wise expression in evaluation order. The last step is the result.
using Formula = std::vector<Step>;

/// Exact: formulas that differ have different text.
std::string to_string(const Formula& formula);

}  // namespace unbent
