#pragma once

#include <cstddef>
#include <cstdint>

namespace unbent::kernels {

/// How to copy rectangles from one strided array to another that does not overlap it.
class TileCopy {
 public:
  /// In elements.
  struct Strides {
    int64_t row = 0;
    int64_t column = 0;
  };

  TileCopy() = default;
  TileCopy(int64_t element_size, Strides from, Strides to);

  void operator()(const std::byte* from, std::byte* to, int64_t rows, int64_t columns) const {
    function_(from, from_, to, to_, rows, columns);
  }

  /// As above, where the target or else the source is dense whatever the number of columns.
  void pack(const std::byte* from, std::byte* to, int64_t rows, int64_t columns) const {
    function_(from, from_, to, {columns, 1}, rows, columns);
  }
  void unpack(const std::byte* from, std::byte* to, int64_t rows, int64_t columns) const {
    function_(from, {columns, 1}, to, to_, rows, columns);
  }

  const Strides& from() const { return from_; }
  const Strides& to() const { return to_; }

 private:
  void (*function_)(const std::byte*, Strides, std::byte*, Strides, int64_t, int64_t) = nullptr;
  Strides from_;
  Strides to_;
};

}  // namespace unbent::kernels
