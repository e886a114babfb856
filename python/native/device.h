#pragma once

#include <nanobind/nanobind.h>

namespace unbent::python {

/// Adds DeviceTensor, which is a Tensor on a GPU, and the functions that ask about GPUs.
void define_device(nanobind::module_& module);

}  // namespace unbent::python
