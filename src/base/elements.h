#pragma once

#include <unbent/tensor.h>

// Elements of any dtype but String as double or int64. Every conversion is that of Fn::Cast, with one
// exception: an int64 stands for a U64 by its bits. Memory may be unaligned.

namespace unbent {

/// The bits that carry the value: 4 for I4, 1 for Bool.
int bits_of(DType dtype);
/// Of an integer dtype or Bool. The highest U64 has the bits of -1.
int64_t lowest_integer(DType dtype);
int64_t highest_integer(DType dtype);

/// The value that an element of `dtype` holds once it is given `value`. Unless `saturate`, as
/// Fn::CastUnsaturated.
double round_to(DType dtype, double value, bool saturate = true);
/// For an integer dtype or Bool.
int64_t truncate_to(DType dtype, double value);
int64_t wrap_to(DType dtype, int64_t value);

/// Reads elements that lie `stride` elements apart.
void load(DType dtype, const void* from, int64_t stride, std::span<double> to);
void load(DType dtype, const void* from, int64_t stride, std::span<int64_t> to);
/// Writes adjacent elements.
void store(DType dtype, std::span<const double> from, void* to, bool saturate = true);
void store(DType dtype, std::span<const int64_t> from, void* to);

/// One element, `offset` elements past the tensor's first: for a dense tensor, its row-major position.
double real_at(const Tensor& tensor, int64_t offset);
int64_t integer_at(const Tensor& tensor, int64_t offset);
void set_real(const Tensor& tensor, int64_t offset, double value);
void set_integer(const Tensor& tensor, int64_t offset, int64_t value);

/// All elements in row-major order, whatever the strides. Throws Error for strings.
std::vector<double> to_reals(const Tensor& tensor);
std::vector<int64_t> to_integers(const Tensor& tensor);
Tensor from_reals(DType dtype, Shape shape, std::span<const double> elements);
Tensor from_integers(DType dtype, Shape shape, std::span<const int64_t> elements);

}  // namespace unbent
