#pragma once

#include <nanobind/nanobind.h>
#include <unbent/tensor.h>

#include <optional>

namespace unbent::python {

namespace nb = nanobind;

/// Text crosses as UTF-8; bytes that are not survive the round trip as surrogates.
std::string from_text(nb::handle text);
nb::str to_text(std::string_view bytes);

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

  std::vector<nb::object> views_;
};

/// An array that shares the tensor's memory, a list of them, or None.
nb::object to_python(Datum value);

/// A dict for each row of a dense float32 matrix, with the keys of `columns` and the elements that they point
/// to.
nb::list zip_rows(const nb::dict& columns, const Tensor& scores);

}  // namespace unbent::python
