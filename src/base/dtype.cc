#include <unbent/dtype.h>

namespace unbent {

std::string_view name_of(DType type) {
  using enum DType;
  switch (type) {
    case F32:
      return "float32";
    case U8:
      return "uint8";
    case I8:
      return "int8";
    case U16:
      return "uint16";
    case I16:
      return "int16";
    case I32:
      return "int32";
    case I64:
      return "int64";
    case String:
      return "string";
    case Bool:
      return "bool";
    case F16:
      return "float16";
    case F64:
      return "float64";
    case U32:
      return "uint32";
    case U64:
      return "uint64";
    case BF16:
      return "bfloat16";
    case F8E4M3FN:
      return "float8_e4m3fn";
    case F8E4M3FNUZ:
      return "float8_e4m3fnuz";
    case F8E5M2:
      return "float8_e5m2";
    case F8E5M2FNUZ:
      return "float8_e5m2fnuz";
    case U4:
      return "uint4";
    case I4:
      return "int4";
    case F4E2M1:
      return "float4_e2m1fn";
    case F8E8M0:
      return "float8_e8m0fnu";
    case U2:
      return "uint2";
    case I2:
      return "int2";
  }
  return "unknown";
}

}  // namespace unbent
