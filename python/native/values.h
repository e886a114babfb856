#pragma once

#include <nanobind/nanobind.h>
#include <unbent/tensor.h>

#include <memory>
#include <optional>

namespace unbent::python {

namespace nb = nanobind;

/// Text crosses as UTF-8; bytes that are not survive the round trip as surrogates.
std::string from_text(nb::handle text);
nb::str to_text(std::string_view bytes);

struct ReleaseBuffer {
  void operator()(Py_buffer* buffer) const {
    PyBuffer_Release(buffer);
    delete buffer;
  }
};
using HeldBuffer = std::unique_ptr<Py_buffer, ReleaseBuffer>;

/// Lends Python's memory to tensors, which must not outlive it. Destroy it with the GIL held.
class Lender {
 public:
  /// A view of a NumPy array of a built-in type, if its byte order, alignment and strides allow one. An
  /// array of objects that are all strings is copied.
  std::optional<Tensor> try_view(nb::handle value);
  /// Takes what `unbent._values.to_native` gives.
  Datum view_native(nb::handle value);

 private:
  Tensor view_tagged(nb::handle pair);

  std::vector<HeldBuffer> views_;
};

/// An array that shares the tensor's memory, a list of them, or None.
nb::object to_python(Datum value);

/// NumPy's DLPack has no bfloat16. These share the memory of an array of uint16 and of such a tensor; the
/// second gives None for any other tensor.
nb::object bfloat16_for_dlpack(nb::handle bits);
nb::object bfloat16_from_dlpack(nb::handle tensor);

/// A dict for each row of a dense float32 matrix, with the keys of `columns` and the elements that they point
/// to.
nb::list zip_rows(const nb::dict& columns, const Tensor& scores);

}  // namespace unbent::python
