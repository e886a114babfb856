#pragma once

#include <unbent/tensor.h>

// What <unbent/device.h> asks of a GPU, outside any session.

namespace unbent::cuda {

Tensor zeros_on(int device, DType dtype, Shape shape, uintptr_t stream);
void copy_tensor(const Tensor& from, const Tensor& to, uintptr_t stream);
void use_on_stream(const Tensor& tensor, uintptr_t stream);
void wait_for_stream(int device, uintptr_t stream);

}  // namespace unbent::cuda
