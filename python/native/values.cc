#include "values.h"

#include <nanobind/ndarray.h>
#include <unbent/error.h>

#include <algorithm>
#include <array>

namespace unbent::python {
namespace {

using nb::dlpack::dtype_code;

struct BuiltIn {
  DType type;
  dtype_code code;
  /// Letters of the buffer protocol; the element's size tells C's integers apart.
  std::string_view formats;
};

constexpr std::array<BuiltIn, 12> kBuiltIns{{
    {DType::F32, dtype_code::Float, "f"},
    {DType::I64, dtype_code::Int, "lq"},
    {DType::Bool, dtype_code::Bool, "?"},
    {DType::F16, dtype_code::Float, "e"},
    {DType::F64, dtype_code::Float, "d"},
    {DType::I8, dtype_code::Int, "b"},
    {DType::I16, dtype_code::Int, "h"},
    {DType::I32, dtype_code::Int, "il"},
    {DType::U8, dtype_code::UInt, "B"},
    {DType::U16, dtype_code::UInt, "H"},
    {DType::U32, dtype_code::UInt, "IL"},
    {DType::U64, dtype_code::UInt, "LQ"},
}};

std::optional<DType> type_of(const Py_buffer& buffer) {
  std::string_view format = buffer.format;
  if (format.starts_with('<') || format.starts_with('=')) format.remove_prefix(1);
  for (const BuiltIn& built_in : kBuiltIns) {
    if (format.size() == 1 && built_in.formats.find(format[0]) != std::string_view::npos &&
        size_of(built_in.type) == static_cast<size_t>(buffer.itemsize)) {
      return built_in.type;
    }
  }
  return std::nullopt;
}

/// Null, with Python's error set, if the value has none.
HeldBuffer hold_buffer(nb::handle value) {
  auto buffer = std::make_unique<Py_buffer>();
  const bool is_held = PyObject_GetBuffer(value.ptr(), buffer.get(), PyBUF_RECORDS_RO) == 0;
  return HeldBuffer(is_held ? buffer.release() : nullptr);
}

bool is_numpy_array(nb::handle value) {
  static nb::handle array_type;
  if (!array_type.is_valid())
    array_type = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(array_type.ptr())) != 0;
}

nb::object helper(const char* name) {
  static nb::handle module;
  if (!module.is_valid()) module = nb::module_::import_("unbent._values").release();
  return module.attr(name);
}

/// Nothing unless all the objects are strings.
std::optional<Tensor> copy_strings(const Tensor& objects) {
  const Tensor dense = objects.dense();
  std::vector<std::string> strings;
  strings.reserve(dense.count());
  for (PyObject* object : std::span(dense.data<PyObject*>(), dense.count())) {
    if (object == nullptr || (!PyUnicode_Check(object) && !PyBytes_Check(object))) return std::nullopt;
    strings.push_back(from_text(object));
  }
  return Tensor::of_strings(dense.shape(), std::move(strings));
}

nb::object strings_to_python(const Tensor& tensor) {
  nb::list shape;
  for (const int64_t size : tensor.shape()) shape.append(size);
  nb::object array = helper("array_of_nones")(shape);
  const HeldBuffer view = hold_buffer(array);
  if (!view) throw nb::python_error();
  auto* slot = static_cast<PyObject**>(view->buf);
  for (const std::string* text : std::span(tensor.data<const std::string*>(), tensor.count())) {
    const nb::handle made = to_text(text != nullptr ? std::string_view(*text) : "").release();
    Py_XDECREF(std::exchange(*slot++, made.ptr()));
  }
  return array;
}

nb::object tensor_to_python(Tensor tensor) {
  const DType type = tensor.dtype();
  if (!tensor.on_host())
    return nb::module_::import_("unbent._device").attr("DeviceTensor")(std::move(tensor));
  if (type == DType::String) return strings_to_python(tensor);
  std::array<size_t, kMaxRank> shape{};
  std::ranges::copy(tensor.shape(), shape.begin());
  const auto* built_in = std::ranges::find(kBuiltIns, type, &BuiltIn::type);
  const dtype_code code = built_in != kBuiltIns.end() ? built_in->code : dtype_code::UInt;
  const nb::dlpack::dtype element{static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(type)), 1};

  auto* kept = new Tensor(std::move(tensor));
  const nb::capsule owner(kept, [](void* pointer) noexcept { delete static_cast<Tensor*>(pointer); });
  nb::object array =
      nb::cast(nb::ndarray<nb::numpy>(kept->data(), kept->rank(), shape.data(), owner, nullptr, element));
  return built_in != kBuiltIns.end() ? array : helper("from_bits")(array, static_cast<int>(type));
}

constexpr nb::dlpack::dtype kBfloat16{static_cast<uint8_t>(dtype_code::Bfloat), 16, 1};

/// The same memory with another type of element, read-only if it was. None unless its type is `from`.
template <class Framework, class... Access>
nb::object relabel(nb::handle tensor, nb::dlpack::dtype from, nb::dlpack::dtype to) {
  using Source = nb::ndarray<nb::device::cpu, Access...>;
  Source source;
  if (!nb::try_cast(tensor, source, /*convert=*/false)) {
    if constexpr (sizeof...(Access) == 0) return relabel<Framework, nb::ro>(tensor, from, to);
    return nb::none();
  }
  if (source.dtype() != from) return nb::none();
  const std::vector<size_t> shape(source.shape_ptr(), source.shape_ptr() + source.ndim());
  const nb::capsule owner(new Source(source), [](void* held) noexcept { delete static_cast<Source*>(held); });
  return nb::cast(nb::ndarray<Framework, Access...>(source.data(), shape.size(), shape.data(), owner,
                                                    source.stride_ptr(), to, nb::device::cpu::value));
}

}  // namespace

std::string from_text(nb::handle text) {
  nb::object bytes = nb::borrow(text);
  if (nb::isinstance<nb::str>(text)) {
    Py_ssize_t size = 0;
    if (const char* utf8 = PyUnicode_AsUTF8AndSize(text.ptr(), &size))
      return {utf8, static_cast<size_t>(size)};
    PyErr_Clear();  // it has surrogates
    bytes = nb::steal(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
    if (!bytes.is_valid()) throw nb::python_error();
  } else if (!nb::isinstance<nb::bytes>(text)) {
    throw Error(std::string("expected a string, found ") + nb::inst_name(text).c_str());
  }
  const auto raw = nb::borrow<nb::bytes>(bytes);
  return {raw.c_str(), raw.size()};
}

nb::str to_text(std::string_view bytes) {
  PyObject* text =
      PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "surrogateescape");
  if (text == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(text);
}

std::optional<Tensor> Lender::try_view(nb::handle value) {
  if (!is_numpy_array(value)) return std::nullopt;
  HeldBuffer view = hold_buffer(value);
  if (!view) {
    PyErr_Clear();
    return std::nullopt;
  }
  const Py_buffer& buffer = *view;
  // An array of objects is viewed as their addresses.
  const bool has_objects = buffer.format == std::string_view("O");
  const std::optional<DType> type = has_objects ? DType::U64 : type_of(buffer);
  if (!type || reinterpret_cast<uintptr_t>(buffer.buf) % buffer.itemsize != 0) return std::nullopt;
  Shape strides(buffer.strides, buffer.strides + buffer.ndim);
  for (int64_t& stride : strides) {
    if (stride % buffer.itemsize != 0) return std::nullopt;
    stride /= buffer.itemsize;
  }
  Tensor tensor =
      Tensor::view(*type, {buffer.shape, buffer.shape + buffer.ndim}, buffer.buf, std::move(strides));
  if (has_objects) return copy_strings(tensor);
  views_.push_back(std::move(view));
  return tensor;
}

Tensor Lender::view_tagged(nb::handle pair) {
  const auto type = static_cast<DType>(nb::cast<int>(pair[0]));
  const nb::object array = pair[1];
  const std::optional<Tensor> bits = try_view(array);
  if (!bits || size_of(bits->dtype()) != size_of(type))
    throw InternalError("an array was not prepared for viewing");
  return Tensor::view(type, bits->shape(), bits->data(), bits->strides(), bits->owner());
}

Datum Lender::view_native(nb::handle value) {
  if (value.is_none()) return {};
  if (nb::isinstance<Tensor>(value)) return nb::cast<Tensor>(value);
  if (!nb::isinstance<nb::list>(value)) return view_tagged(value);
  Sequence sequence;
  for (const nb::handle element : value) sequence.push_back(view_tagged(element));
  return sequence;
}

nb::object bfloat16_for_dlpack(nb::handle bits) {
  return relabel<nb::array_api>(bits, nb::dtype<uint16_t>(), kBfloat16);
}

nb::object bfloat16_from_dlpack(nb::handle tensor) {
  return relabel<nb::numpy>(tensor, kBfloat16, nb::dtype<uint16_t>());
}

nb::list zip_rows(const nb::dict& columns, const Tensor& scores) {
  if (scores.dtype() != DType::F32 || scores.rank() != 2)
    throw InternalError("scores must be a float32 matrix");
  const int64_t width = scores.shape()[1];
  std::vector<std::pair<nb::handle, int64_t>> places;
  for (const auto [label, column] : columns) {
    places.emplace_back(label, nb::cast<int64_t>(column));
    if (places.back().second < 0 || places.back().second >= width)
      throw InternalError("a label has no score");
  }
  nb::list maps;
  for (int64_t row = 0; row < scores.shape()[0]; ++row) {
    // A copy has room for all its keys from the start.
    const nb::object map = nb::steal(PyDict_Copy(columns.ptr()));
    if (!map.is_valid()) throw nb::python_error();
    for (const auto& [label, column] : places) {
      const nb::float_ score(scores.data<float>()[row * width + column]);
      if (PyDict_SetItem(map.ptr(), label.ptr(), score.ptr()) != 0) throw nb::python_error();
    }
    maps.append(map);
  }
  return maps;
}

nb::object to_python(Datum value) {
  if (auto* tensor = std::get_if<Tensor>(&value)) return tensor_to_python(std::move(*tensor));
  auto* sequence = std::get_if<Sequence>(&value);
  if (sequence == nullptr) return nb::none();
  nb::list arrays;
  for (Tensor& tensor : *sequence) arrays.append(tensor_to_python(std::move(tensor)));
  return arrays;
}

}  // namespace unbent::python
