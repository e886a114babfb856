#pragma once

#include <unbent/dtype.h>

#include <algorithm>
#include <array>
#include <optional>

namespace unbent::cli {

using NamedType = std::pair<std::string_view, DType>;

/// As the protocol names them.
inline constexpr std::array<NamedType, 14> kDatatypes{{{"BOOL", DType::Bool},
                                                       {"UINT8", DType::U8},
                                                       {"UINT16", DType::U16},
                                                       {"UINT32", DType::U32},
                                                       {"UINT64", DType::U64},
                                                       {"INT8", DType::I8},
                                                       {"INT16", DType::I16},
                                                       {"INT32", DType::I32},
                                                       {"INT64", DType::I64},
                                                       {"FP16", DType::F16},
                                                       {"BF16", DType::BF16},
                                                       {"FP32", DType::F32},
                                                       {"FP64", DType::F64},
                                                       {"BYTES", DType::String}}};

inline std::string_view datatype_of(std::optional<DType> type) {
  const auto* named = std::ranges::find(kDatatypes, type, &NamedType::second);
  return named != kDatatypes.end() ? named->first : "INVALID";
}

/// As config.pbtxt names it.
inline std::string config_type_of(std::optional<DType> type) {
  return "TYPE_" + std::string(type == DType::String ? "STRING" : datatype_of(type));
}

}  // namespace unbent::cli
