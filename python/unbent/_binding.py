"""OrtValue and IOBinding, for code that was written to keep its tensors in ONNX Runtime."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from unbent._dtypes import code_of, numpy_type, type_text
from unbent._errors import Error
from unbent._providers import check_device
from unbent._values import Array, to_array

if TYPE_CHECKING:
    from unbent._options import RunOptions
    from unbent._session import InferenceSession


class OrtValue:
    """A tensor that shares memory with a NumPy array; as an output, also a sequence or None."""

    def __init__(self, value: Array | list[Array] | None) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        check_device(device_type)
        return cls(np.asarray(numpy_obj))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> "OrtValue":
        return cls(data.view(numpy_type(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: int | DTypeLike,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        check_device(device_type)
        return cls(np.zeros(shape, numpy_type(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        return cls(to_array(data))

    def numpy(self) -> Array:
        if not isinstance(self._value, np.ndarray):
            raise Error("this OrtValue holds no tensor")
        return self._value

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def element_type(self) -> int:
        return code_of(self.numpy().dtype)

    def data_type(self) -> str:
        if isinstance(self._value, list):
            return type_text(code_of(self._value[0].dtype) if self._value else 0, is_sequence=True)
        return type_text(self.element_type())

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: Any) -> None:
        _copy_into(self.numpy(), to_array(data), "update_inplace")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        array = np.asarray(self.numpy(), dtype)
        return array.copy() if copy else array

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def _copy_into(target: Array, value: Array, what: str) -> None:
    if (target.dtype, target.shape) != (value.dtype, value.shape):
        raise Error(
            f"{what}: the buffer is {target.dtype}{list(target.shape)}, "
            f"the value {value.dtype}{list(value.shape)}"
        )
    target[...] = value


def _at_address(address: int, element_type: int | DTypeLike, shape: Sequence[int]) -> OrtValue:
    dtype = numpy_type(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return OrtValue(np.empty(shape, dtype))
    if not address or dtype.hasobject or min(shape, default=0) < 0:
        raise Error(f"cannot view address {address} as {dtype}{list(shape)}")
    memory = memoryview((ctypes.c_char * size).from_address(address))
    return OrtValue(np.frombuffer(memory, dtype).reshape(shape))


class IOBinding:
    """Inputs and outputs for `run_with_iobinding`. An output with a buffer is copied into it."""

    def __init__(self, session: "InferenceSession") -> None:
        self._inputs: dict[str, Any] = {}
        self._buffers: dict[str, OrtValue | None] = {}
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue._value

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: int | DTypeLike,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_device(device_type)
        self.bind_ortvalue_input(name, _at_address(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: int | DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        check_device(device_type)
        if buffer_ptr is None:
            self._buffers[name] = None
        elif element_type is None or shape is None:
            raise Error(f"output '{name}': a buffer needs element_type and shape")
        else:
            self._buffers[name] = _at_address(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value.numpy().copy() if value.is_tensor() else value._value for value in self._outputs]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._outputs = []

    def synchronize_inputs(self) -> None:
        """The CPU has nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def _run(self, session: "InferenceSession", options: "RunOptions | None") -> None:
        if not self._buffers:
            raise Error("no output is bound")
        values = session.run(list(self._buffers), self._inputs, options)
        outputs = []
        for (name, buffer), value in zip(self._buffers.items(), values, strict=True):
            if buffer is not None:
                _copy_into(buffer.numpy(), value, f"output '{name}'")
            outputs.append(buffer or OrtValue(value))
        self._outputs = outputs
