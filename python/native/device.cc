#include "device.h"

#include <nanobind/ndarray.h>
#include <unbent/device.h>
#include <unbent/session.h>

#include <bit>

#include "values.h"

namespace unbent::python {
namespace {

using nb::dlpack::dtype_code;

nb::dlpack::dtype to_dlpack(DType type) {
  const bool is_plain = type <= DType::BF16 && type != DType::String;
  const dtype_code code = type == DType::Bool       ? dtype_code::Bool
                          : type == DType::BF16     ? dtype_code::Bfloat
                          : is_float(type)          ? dtype_code::Float
                          : is_signed_integer(type) ? dtype_code::Int
                                                    : dtype_code::UInt;
  return is_plain ? nb::dlpack::dtype{static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(type)), 1}
                  : nb::dlpack::dtype{};
}

/// Empty for a number that ONNX gives to no type of ours.
std::optional<DType> plain_type(int code) {
  const bool exists =
      code >= 1 && (code <= static_cast<int>(DType::U64) || code == static_cast<int>(DType::BF16));
  return exists && code != static_cast<int>(DType::String) ? std::optional(static_cast<DType>(code))
                                                           : std::nullopt;
}

Tensor from_capsule(nb::handle capsule) {
  using Array = nb::ndarray<nb::ro, nb::device::cuda>;
  const auto array = std::make_shared<Array>();
  if (!nb::try_cast(capsule, *array, false)) throw Error("expected a DLPack tensor on a GPU");
  for (int code = 1; code <= static_cast<int>(DType::BF16); ++code) {
    const std::optional<DType> type = plain_type(code);
    if (!type || to_dlpack(*type) != array->dtype()) continue;
    const auto list = [&](const int64_t* first) { return Shape(first, first + array->ndim()); };
    return Tensor::view(*type, list(array->shape_ptr()), array->data(), list(array->stride_ptr()), array)
        .on_device(array->device_id());
  }
  throw Error("its element type cannot be passed on a GPU");
}

Tensor at_address(int code, nb::handle sizes, uintptr_t address, uint16_t device) {
  const std::optional<DType> type = plain_type(code);
  if (!type) throw Error("that element type cannot be passed on a GPU");
  Shape shape;
  for (const nb::handle size : sizes) shape.push_back(nb::cast<int64_t>(size));
  return Tensor::view(*type, std::move(shape), std::bit_cast<const void*>(address)).on_device(device);
}

nb::object to_capsule(const Tensor& tensor) {
  if (to_dlpack(tensor.dtype()).bits == 0) throw Error("its element type cannot be passed on a GPU");
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::capsule owner(new Tensor(tensor), [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  return nb::cast(nb::ndarray<>(tensor.data(), shape.size(), shape.data(), owner, tensor.strides().data(),
                                to_dlpack(tensor.dtype()), nb::device::cuda::value, tensor.device()));
}

Tensor zeros(int code, nb::handle sizes, uint16_t device) {
  const Tensor like = at_address(code, sizes, 0, device);
  const nb::gil_scoped_release release;
  return zeros_on(device, like.dtype(), like.shape());
}

void assign(const Tensor& tensor, nb::handle native) {
  Lender lender;
  const Tensor from = std::get<Tensor>(lender.view_native(native));
  const nb::gil_scoped_release release;
  copy_tensor(from, tensor);
}

nb::object download(const Tensor& tensor) {
  Tensor copy(tensor.dtype(), tensor.shape());
  {
    const nb::gil_scoped_release release;
    copy_tensor(tensor, copy);
  }
  return to_python(std::move(copy));
}

nb::tuple describe(const Tensor& tensor) {
  nb::list shape;
  for (const int64_t size : tensor.shape()) shape.append(size);
  return nb::make_tuple(static_cast<int>(tensor.dtype()), shape, reinterpret_cast<uintptr_t>(tensor.data()),
                        tensor.device());
}

}  // namespace

void define_device(nb::module_& module) {
  module.def("cuda_device_count", cuda_device_count);
  module.def("expect_cuda_device", expect_cuda_device);
  module.def("wait_for_stream", wait_for_stream, nb::call_guard<nb::gil_scoped_release>());
  nb::class_<Tensor>(module, "DeviceTensor")
      .def_static("from_capsule", from_capsule)
      .def_static("at_address", at_address)
      .def_static("zeros", zeros)
      .def("assign", assign)
      .def("download", download)
      .def("use_on_stream", use_on_stream)
      .def("capsule", to_capsule)
      .def("is_dense", &Tensor::is_dense)
      .def("describe", describe);
}

}  // namespace unbent::python
