#include "backends/cuda/tensors.h"

#include "backends/cuda/stream.h"
#include "ops/strided.h"

namespace unbent::cuda {

Tensor zeros_on(int device, DType dtype, Shape shape, uintptr_t stream) {
  const size_t bytes = checked_count(shape) * size_of(dtype);
  Tensor zeros;
  Gpu::open(device).with_stream(stream, [&](const Stream& own) {
    zeros = own.lend(dtype, std::move(shape));
    const Gpu::Current current(own.gpu());
    if (bytes > 0) UNBENT_CALL(Driver, cuMemsetD8Async, address_of(zeros.data()), 0, bytes, own.handle());
  });
  return zeros;
}

void copy_tensor(const Tensor& from, const Tensor& to, uintptr_t stream) {
  Gpu::open(from.on_host() ? to.device() : from.device()).with_stream(stream, [&](const Stream& own) {
    own.expect_here(from.on_host() ? to : from);
    if (from.on_host() && to.is_dense()) return own.upload(from, LocalView(to));
    if (to.on_host() && !to.is_dense()) return ops::copy_into(to, own.download(LocalView(from)));
    const Tensor on_device = from.on_host() ? own.lend(from.dtype(), from.shape()) : from;
    if (from.on_host()) own.upload(from, LocalView(on_device));
    own.deliver(LocalView(on_device), to);
  });
}

void use_on_stream(const Tensor& tensor, uintptr_t stream) {
  Gpu::open(tensor.device()).loans().share(tensor.data(), stream_at(stream));
}

void wait_for_stream(int device, uintptr_t stream) {
  const Gpu::Current current(Gpu::open(device));
  UNBENT_CALL(Driver, cuStreamSynchronize, stream_at(stream));
}

}  // namespace unbent::cuda
