#pragma once

#include "values.h"

namespace unbent::python {

/// `unbent/builder.pyi` gives the contract.
void define_builder(nb::module_ module);

}  // namespace unbent::python
