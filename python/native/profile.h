#pragma once

#include <nanobind/nanobind.h>
#include <unbent/session.h>

namespace unbent::python {

/// The kernels of one run.
struct Profile {
  std::vector<KernelEvent> events;
};

void define_profile(nanobind::module_& module);

}  // namespace unbent::python
