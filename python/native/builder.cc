#include "builder.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <unbent/functional.h>

#include <algorithm>

namespace unbent::python {
namespace {

using namespace build;
using namespace nb::literals;

nb::object helper(const char* name) { return nb::module_::import_("unbent._building").attr(name); }

Tensor to_tensor(nb::handle array) {
  Lender lender;
  return std::get<Tensor>(lender.view_native(helper("native_constant")(array))).clone();
}

DType to_dtype(nb::handle dtype) { return static_cast<DType>(nb::cast<int>(helper("type_code")(dtype))); }

std::optional<DType> to_optional_dtype(nb::handle dtype) {
  return dtype.is_none() ? std::nullopt : std::optional(to_dtype(dtype));
}

ValueInfo to_parameter(nb::handle dtype) { return {.dtype = to_optional_dtype(dtype)}; }

int64_t to_integer(nb::handle number) {
  int64_t integer = 0;
  if (!nb::try_cast(number, integer))
    throw Error("expected an integer that int64 can hold, found " + from_text(nb::repr(number)));
  return integer;
}

Operand to_operand(nb::handle given) {
  if (given.is_none()) return {};
  if (nb::isinstance<Value>(given)) return nb::cast<Value>(given);
  if (nb::isinstance<nb::bool_>(given)) return nb::cast<bool>(given);
  if (nb::isinstance<nb::int_>(given)) return to_integer(given);
  if (nb::isinstance<nb::float_>(given)) return nb::cast<double>(given);
  return to_tensor(given);
}

bool is_list(nb::handle given) { return nb::isinstance<nb::list>(given) || nb::isinstance<nb::tuple>(given); }

/// One item stands for a list of one.
template <class T>
std::vector<T> to_list(nb::handle given, T (*convert)(nb::handle)) {
  if (!is_list(given)) return {convert(given)};
  std::vector<T> list;
  for (const nb::handle item : given) list.push_back(convert(item));
  return list;
}

Attribute to_attribute(nb::handle given) {
  const auto any_is = [&](PyTypeObject& type) {
    return std::any_of(given.begin(), given.end(),
                       [&](nb::handle item) { return PyObject_TypeCheck(item.ptr(), &type); });
  };
  if (nb::isinstance<Subgraph>(given)) return nb::cast<Subgraph>(given);
  if (nb::isinstance<nb::str>(given)) return from_text(given);
  if (nb::isinstance<nb::int_>(given)) return to_integer(given);
  if (nb::isinstance<nb::float_>(given)) return nb::cast<double>(given);
  if (!is_list(given)) return to_tensor(given);
  if (any_is(PyUnicode_Type)) return to_list(given, from_text);
  if (any_is(PyFloat_Type)) return nb::cast<std::vector<double>>(given);
  return to_list(given, to_integer);
}

/// How Python passes a parameter of the functional layer.
template <class T>
struct Parameter {
  using Given = T;
  static T from(T given) { return given; }
};

template <auto kConvert>
struct Converted {
  using Given = nb::handle;
  static auto from(nb::handle given) { return kConvert(given); }
};

Operands to_operands(nb::handle given) { return to_list(given, to_operand); }
Axes to_axes(nb::handle given) { return to_list(given, to_integer); }

// clang-format off
template <> struct Parameter<const Operand&> : Converted<to_operand> {};
template <> struct Parameter<const Operands&> : Converted<to_operands> {};
template <> struct Parameter<const Axes&> : Converted<to_axes> {};
template <> struct Parameter<DType> : Converted<to_dtype> {};
// clang-format on

template <class... Ts>
auto adapt(Value (*function)(Ts...)) {
  return
      [function](typename Parameter<Ts>::Given... given) { return function(Parameter<Ts>::from(given)...); };
}

using Unary = Value (*)(const Operand&);
using Binary = Value (*)(const Operand&, const Operand&);

nb::object one_or_all(const Values& values, bool one) {
  return one ? nb::cast(values[0]) : nb::object(nb::tuple(nb::cast(values)));
}

void define_network(nb::module_& module) {
  const nb::class_<Subgraph> subgraph(module, "Subgraph");
  nb::class_<Network>(module, "Network")
      .def("__init__",
           [](Network* self) { new (self) Network([] { return from_text(helper("call_site")()); }); })
      .def(
          "input",
          [](const Network& self, const std::string& name, nb::handle dtype,
             const std::vector<ValueInfo::Dimension>& shape) {
            return self.input(name, to_dtype(dtype), shape);
          },
          "name"_a, "dtype"_a, "shape"_a)
      .def(
          "output",
          [](const Network& self, const std::string& name, nb::handle value) {
            self.output(name, to_operand(value));
          },
          "name"_a, "value"_a)
      .def(
          "constant",
          [](const Network& self, nb::handle value, nb::handle dtype) {
            return self.constant(to_operand(value), to_optional_dtype(dtype));
          },
          "value"_a, "dtype"_a = nb::none())
      .def(
          "op",
          [](const Network& self, const std::string& type, const nb::args& inputs, std::optional<int> outputs,
             const nb::kwargs& given) {
            Attributes attributes;
            for (const auto [name, content] : given)
              attributes.emplace_back(from_text(name), to_attribute(content));
            return one_or_all(self.op(type, to_operands(inputs), attributes, outputs.value_or(1)), !outputs);
          },
          "op_type"_a, "inputs"_a, "outputs"_a = nb::none(), "attributes"_a)
      .def(
          "subgraph",
          [](const Network& self, nb::handle dtypes, const nb::callable& body) {
            return self.subgraph(to_list(dtypes, to_parameter), [&](const Values& parameters) {
              return to_operands(body(*nb::cast(parameters)));
            });
          },
          "dtypes"_a, "body"_a)
      .def("to_onnx", [](const Network& self) {
        const std::string bytes = self.to_onnx();
        return nb::bytes(bytes.data(), bytes.size());
      });
}

void define_value(nb::module_& module) {
  nb::class_<Value> value(module, "Value");
  value.def_prop_ro("network", &Value::network)
      .def_prop_ro("dtype",
                   [](const Value& self) {
                     const std::optional<DType> dtype = self.dtype();
                     return dtype ? helper("numpy_type")(static_cast<int>(*dtype)) : nb::none();
                   })
      .def("__neg__", adapt(Unary(operator-)))
      .def("__invert__", adapt(operator!))
      .def("__abs__", adapt(build::abs));
  const std::pair<std::string, Binary> arithmetic[] = {
      {"add", operator+ },
       {"sub", operator- },
        {"mul", operator* },
         {"truediv", operator/ },
          {"and", operator& },
           {"or", operator| }, {"xor", operator^ }, {"pow", build::pow}, {"matmul", matmul}};
  for (const auto& [name, function] : arithmetic) {
    value.def(("__" + name + "__").c_str(), adapt(function));
    value.def(("__r" + name + "__").c_str(),
              [apply = adapt(function)](nb::handle self, nb::handle other) { return apply(other, self); });
  }
  const std::pair<const char*, Binary> comparisons[] = {
      {"__eq__", operator== },
       {"__ne__", operator!= },
        {"__lt__", operator<}, {"__le__", operator<= }, {"__gt__", operator> }, {"__ge__", operator>= } };
  for (const auto& [name, function] : comparisons) value.def(name, adapt(function));
}

void define_functions(nb::module_& module) {
  const std::pair<const char*, Unary> unary[] = {
      {"abs", build::abs}, {"sqrt", build::sqrt}, {"exp", build::exp},   {"log", build::log},
      {"sin", build::sin}, {"cos", build::cos},   {"tanh", build::tanh}, {"sigmoid", sigmoid},
      {"relu", relu},      {"gelu", gelu},        {"silu", silu},        {"arange", arange},
      {"nonzero", nonzero}};
  for (const auto& [name, function] : unary) module.def(name, adapt(function));
  const std::pair<const char*, Binary> binary[] = {{"pow", build::pow},
                                                   {"minimum", minimum},
                                                   {"maximum", maximum},
                                                   {"matmul", matmul},
                                                   {"masked_select", masked_select}};
  for (const auto& [name, function] : binary) module.def(name, adapt(function));
  for (const auto& [name, function] : {std::pair("size", &build::size),
                                       {"unsqueeze", unsqueeze},
                                       {"squeeze", squeeze},
                                       {"cumsum", cumsum},
                                       {"softmax", softmax},
                                       {"log_softmax", log_softmax}}) {
    module.def(name, adapt(function), "x"_a, "axis"_a);
  }
  for (const auto& [name, function] :
       {std::pair("sum", &sum), {"mean", mean}, {"amax", amax}, {"amin", amin}}) {
    module.def(name, adapt(function), "x"_a, "axes"_a = nb::tuple(), "keepdim"_a = false);
  }
  module.def("where", adapt(where))
      .def("masked_fill", adapt(masked_fill))
      .def("masked_scatter", adapt(masked_scatter))
      .def("cast", adapt(build::cast), "x"_a, "dtype"_a)
      .def("reshape", adapt(reshape), "x"_a, "shape"_a)
      .def("broadcast_to", adapt(broadcast_to), "x"_a, "shape"_a)
      .def("permute", adapt(permute), "x"_a, "order"_a)
      .def("slice", adapt(build::slice), "x"_a, "axis"_a, "start"_a.none(), "stop"_a = nb::none(),
           "step"_a = 1)
      .def("take", adapt(take), "x"_a, "indices"_a, "axis"_a = 0)
      .def("cat", adapt(cat), "parts"_a, "axis"_a = 0)
      .def("stack", adapt(stack), "parts"_a, "axis"_a = 0)
      .def("triu", adapt(triu), "x"_a, "diagonal"_a = 0)
      .def("tril", adapt(tril), "x"_a, "diagonal"_a = 0)
      .def("argmax", adapt(argmax), "x"_a, "axis"_a, "keepdim"_a = false);
}

void define_layers(nb::module_& module) {
  const nb::tuple empty;
  module.def("linear", adapt(linear), "x"_a, "weight"_a, "bias"_a = nb::none())
      .def("conv", adapt(conv), "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = empty,
           "padding"_a = empty, "dilation"_a = empty, "groups"_a = 1)
      .def("layer_norm", adapt(layer_norm), "x"_a, "weight"_a = nb::none(), "bias"_a = nb::none(),
           "eps"_a = 1e-5, "axis"_a = -1)
      .def("rms_norm", adapt(rms_norm), "x"_a, "weight"_a = nb::none(), "eps"_a = 1e-6, "axis"_a = -1)
      .def("scaled_dot_product_attention", adapt(scaled_dot_product_attention), "query"_a, "key"_a, "value"_a,
           "attn_mask"_a = nb::none(), "is_causal"_a = false, "scale"_a = nb::none());
}

nb::object python_loop(nb::handle count, nb::handle states, const nb::callable& body, nb::handle condition) {
  const LoopBody step = [&](const Value& iteration, const Values& values) {
    return to_operands(body(iteration, *nb::cast(values)));
  };
  const LoopCondition goes_on = [&](const Values& values) {
    return to_operand(condition(*nb::cast(values)));
  };
  return one_or_all(
      loop(to_operand(count), to_operands(states), step, condition.is_none() ? nullptr : goes_on),
      !is_list(states));
}

nb::object python_cond(nb::handle condition, const nb::callable& if_true, const nb::callable& if_false) {
  bool one = false;
  const auto branch = [&one](const nb::callable& function) {
    return [&one, &function] {
      const nb::object results = function();
      one = !is_list(results);
      return to_operands(results);
    };
  };
  const Values results = cond(to_operand(condition), branch(if_true), branch(if_false));
  return one_or_all(results, one);
}

}  // namespace

void define_builder(nb::module_ module) {
  define_network(module);
  define_value(module);
  define_functions(module);
  define_layers(module);
  module.def("loop", python_loop, "count"_a.none(), "states"_a, "body"_a, "condition"_a = nb::none())
      .def("cond", python_cond, "condition"_a, "if_true"_a, "if_false"_a);
}

}  // namespace unbent::python
