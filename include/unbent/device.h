#pragma once

// GPUs, and tensors that lie on one. A stream is the address of a CUDA stream; 0 is the default stream.

#include <unbent/error.h>
#include <unbent/tensor.h>

namespace unbent {

/// Throws Error, which names what is missing or too old, unless a session can use this GPU.
void expect_cuda_device(int index);

/// Dense zeros on the host or on a GPU, for use on `stream`.
Tensor zeros_on(int device, DType dtype, Shape shape, uintptr_t stream = 0);

/// Between tensors of one dtype and shape that do not overlap, each on the host or on the same GPU. It
/// follows the work that is on `stream`, and is finished when it returns.
void copy_tensor(const Tensor& from, const Tensor& to, uintptr_t stream = 0);

/// For a tensor that a run or `zeros_on` left on a GPU, before it is used on another stream than theirs.
/// That stream then waits for the run, and the tensor may be dropped while the stream still uses it.
void use_on_stream(const Tensor& tensor, uintptr_t stream);

/// Waits for the work that is on a stream of that GPU.
void wait_for_stream(int device, uintptr_t stream);

}  // namespace unbent
