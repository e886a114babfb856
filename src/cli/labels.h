#pragma once

#include <unbent/tensor.h>

#include "cli/json.h"

namespace unbent::cli {

/// Takes ValueInfo::labels.
inline Json labels_to_json(const Tensor& labels) {
  Json list = Json::array();
  for (int64_t i = 0; i < labels.count(); ++i) {
    list.push_back(labels.dtype() == DType::String ? Json(*labels.data<const std::string*>()[i])
                                                   : Json(labels.data<int64_t>()[i]));
  }
  return list;
}

}  // namespace unbent::cli
