#pragma once

#include <unbent/tensor.h>

#include <optional>
#include <string_view>

#include "onnx/read/model_files.h"

namespace unbent::onnx {

/// A tensor of fewer bytes is copied out of its file.
inline constexpr size_t kSmallestView = size_t{16} << 10;

/// A tensor of any dtype but String, with its elements as ONNX's raw data has them.
struct StoredTensor {
  DType dtype;
  Shape shape;
  SharedBytes data;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Reads a serialised TensorProto into memory of its own. Throws Error if it is malformed.
NamedTensor read_tensor_proto(std::string_view bytes);

/// The dtype with this number in TensorProto.DataType, if it is supported.
std::optional<DType> dtype_from_onnx(int64_t code);

/// Reads the tensors of one model. A large tensor is a view of its file, maybe unaligned.
class TensorReader {
 public:
  /// `owner` keeps the model's bytes alive; without one, every tensor is a copy.
  TensorReader(std::shared_ptr<const void> owner, ModelFiles& files)
      : owner_(std::move(owner)), files_(files) {}

  Tensor dense(std::string_view bytes);
  /// As `dense`, or what the caller supplies under its name.
  Tensor initializer(std::string_view bytes);
  StoredTensor stored(std::string_view bytes);
  /// Expands a SparseTensorProto.
  Tensor sparse(std::string_view bytes);

 private:
  std::shared_ptr<const void> owner_;
  ModelFiles& files_;
  size_t sparse_bytes_ = 0;
};

}  // namespace unbent::onnx
