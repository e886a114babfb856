#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace unbent {

/// Element types, numbered as in ONNX's TensorProto.
///
/// Types narrower than a byte take a byte each, in its low bits (the layout of ml_dtypes).
/// A Bool is 0 or 1. A String element is a `const std::string*`; null means empty.
enum class DType : uint8_t {
  F32 = 1,
  U8,
  I8,
  U16,
  I16,
  I32,
  I64,
  String,
  Bool,
  F16,
  F64,
  U32,
  U64,
  BF16 = 16,
  F8E4M3FN,
  F8E4M3FNUZ,
  F8E5M2,
  F8E5M2FNUZ,
  U4,
  I4,
  F4E2M1,
  F8E8M0,
  U2,
  I2,
};

constexpr size_t size_of(DType type) {
  using enum DType;
  switch (type) {
    case I64:
    case U64:
    case F64:
    case String:
      return 8;
    case F32:
    case I32:
    case U32:
      return 4;
    case F16:
    case BF16:
    case I16:
    case U16:
      return 2;
    default:
      return 1;
  }
}

constexpr bool is_signed_integer(DType type) {
  using enum DType;
  return type == I64 || type == I32 || type == I16 || type == I8 || type == I4 || type == I2;
}

constexpr bool is_unsigned_integer(DType type) {
  using enum DType;
  return type == U64 || type == U32 || type == U16 || type == U8 || type == U4 || type == U2;
}

constexpr bool is_integer(DType type) { return is_signed_integer(type) || is_unsigned_integer(type); }

constexpr bool is_float(DType type) {
  return !is_integer(type) && type != DType::Bool && type != DType::String;
}

/// NumPy's name for the type, such as "float32".
std::string_view name_of(DType type);

template <class T>
constexpr DType dtype_of() {
  using enum DType;
  if constexpr (std::is_same_v<T, bool>) {
    return Bool;
  } else if constexpr (std::is_same_v<T, const std::string*>) {
    return String;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? F32 : F64;
  } else if constexpr (std::is_signed_v<T>) {
    return sizeof(T) == 8 ? I64 : sizeof(T) == 4 ? I32 : sizeof(T) == 2 ? I16 : I8;
  } else {
    static_assert(std::is_unsigned_v<T>);
    return sizeof(T) == 8 ? U64 : sizeof(T) == 4 ? U32 : sizeof(T) == 2 ? U16 : U8;
  }
}

}  // namespace unbent
