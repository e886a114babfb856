#include "onnx/import/operators/families.h"

// Whether an optional is present is known at import, so it is its element or null.

namespace unbent::onnx {
namespace {

void pass_on(Context& c) { c.set_output(c.any_input(0)); }

void has_element(Context& c) {
  c.set_output(c.b.constant(Tensor::of<bool>({}, {c.any_input(0) != nullptr})));
}

void get_element(Context& c) {
  if (c.any_input(0) == nullptr) fail("the optional is empty");
  pass_on(c);
}

constexpr Operator kTable[] = {
    // ONNX Runtime's copies between devices, and its example of an operator.
    {"MemcpyFromHost", pass_on},
    {"MemcpyToHost", pass_on},
    {"SampleOp", pass_on, {1}, 1, "com.microsoft"},
    {"Optional", pass_on, {1}, 15},
    {"OptionalHasElement", has_element, {1}, 15},
    {"OptionalGetElement", get_element, {1}, 15},
};

}  // namespace

Operators optional_operators() { return kTable; }

}  // namespace unbent::onnx
