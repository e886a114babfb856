"""OrtValue and IOBinding, for code that was written to keep its tensors in ONNX Runtime."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from unbent import _native
from unbent._device import DeviceTensor, borrow, is_on_gpu
from unbent._dtypes import BFLOAT16, STRING, code_of, numpy_type, type_text
from unbent._errors import Error
from unbent._packed import PackedArray, is_packed, packed_size
from unbent._providers import HOST, check_device
from unbent._values import Array, to_array, to_native

if TYPE_CHECKING:
    from unbent._options import RunOptions
    from unbent._session import InferenceSession


class OrtValue:
    """A tensor in memory or on a GPU; as an output, also a sequence or None.

    What `data_ptr` points to is always in ONNX's raw form. An array that is in that form is shared, and
    any other is copied.
    """

    def __init__(self, value: Array | PackedArray | DeviceTensor | list[Array] | None) -> None:
        self._stored = _in_raw_form(value) if isinstance(value, np.ndarray) else value
        self._gave_address = False

    @property
    def _value(self) -> Array | DeviceTensor | list[Array] | None:
        """What a run takes."""
        return self._stored.unpack() if isinstance(self._stored, PackedArray) else self._stored

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        array = np.asarray(numpy_obj)
        if device_type.lower() == "cuda":
            value = cls.ortvalue_from_shape_and_type(array.shape, code_of(array.dtype), "cuda", device_id)
            value.update_inplace(array)
            return value
        check_device(device_type)
        return cls(array)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> "OrtValue":
        """As in ONNX Runtime, an array of bytes has a narrower tensor's shape, and starts with its packed elements."""
        dtype = numpy_type(onnx_element_type)
        if data.itemsize != dtype.itemsize:
            raise Error(f"expected elements of {dtype.itemsize} bytes for {dtype}, found {data.dtype}")
        if is_packed(data.dtype):
            return cls(data.view(dtype))
        dense = _dense(data)
        if not is_packed(dtype):
            return cls(dense.view(dtype))
        memory = dense.reshape(-1).view(np.uint8)[: packed_size(dtype, data.shape)]
        return cls(PackedArray(memory, dtype, data.shape))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: int | DTypeLike,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        if device_type.lower() == "cuda":
            code = code_of(numpy_type(element_type))
            return cls(DeviceTensor(_native.DeviceTensor.zeros(code, shape, device_id)))
        check_device(device_type)
        return cls(np.zeros(shape, numpy_type(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        return cls(DeviceTensor(borrow(data, 0), data) if is_on_gpu(data) else to_array(data))

    def _tensor(self) -> Array | PackedArray | DeviceTensor:
        if self._stored is None or isinstance(self._stored, list):
            raise Error("this OrtValue holds no tensor")
        return self._stored

    def _on_host(self) -> Array | PackedArray:
        tensor = self._tensor()
        if isinstance(tensor, DeviceTensor):
            raise Error("this OrtValue lies on a GPU: take it through DLPack")
        return tensor

    def _memory(self) -> Array:
        tensor = self._on_host()
        return tensor.memory if isinstance(tensor, PackedArray) else tensor

    def _for_engine(self) -> Array | None:
        """The array, if a run can write its elements as they are."""
        tensor = self._on_host()
        if isinstance(tensor, PackedArray) or not tensor.flags.writeable or code_of(tensor.dtype) == STRING:
            return None
        return tensor

    def _assign(self, value: Any, what: str) -> None:
        target = self._on_host()
        if not isinstance(value, np.ndarray):
            raise Error(f"{what}: a buffer can take only a tensor")
        if (target.dtype, target.shape) != (value.dtype.newbyteorder("="), value.shape):
            raise Error(
                f"{what}: the buffer is {target.dtype}{list(target.shape)}, "
                f"the value {value.dtype}{list(value.shape)}"
            )
        if self._memory().flags.writeable:
            self._memory()[...] = PackedArray.pack(value).memory if is_packed(value.dtype) else value
        elif self._gave_address:
            raise Error(f"{what}: the array is read-only, and data_ptr() has given out its address")
        else:
            self._stored = _in_raw_form(value.copy())

    def numpy(self) -> Array:
        """Shares memory, unless the elements are narrower than a byte or lie on a GPU."""
        if isinstance(self._stored, DeviceTensor):
            copy: Array = borrow(self._stored, 0).download()
            return copy
        tensor = self._on_host()
        return tensor.unpack() if isinstance(tensor, PackedArray) else tensor

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def element_type(self) -> int:
        value = self._tensor()
        return value.element_type if isinstance(value, DeviceTensor) else code_of(value.dtype)

    def data_type(self) -> str:
        if isinstance(self._stored, list):
            return type_text(code_of(self._stored[0].dtype) if self._stored else 0, is_sequence=True)
        return type_text(self.element_type())

    def data_ptr(self) -> int:
        if isinstance(self._stored, DeviceTensor) and not self._stored._tensor.is_dense():
            raise Error("this tensor on a GPU is strided, which an address cannot say; make it contiguous")
        self._gave_address = True
        return self._stored.address if isinstance(self._stored, DeviceTensor) else self._memory().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._memory().nbytes

    def device_name(self) -> str:
        return "cuda" if isinstance(self._stored, DeviceTensor) else "cpu"

    def has_value(self) -> bool:
        return self._stored is not None

    def is_tensor(self) -> bool:
        return self.has_value() and not self.is_tensor_sequence()

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._stored, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: Any) -> None:
        """As in ONNX Runtime, the shapes may differ if the numbers of elements agree."""
        array, shape = to_array(data), self._tensor().shape
        array = array.reshape(shape) if array.size == math.prod(shape) else array
        if isinstance(self._stored, DeviceTensor):
            borrow(self._stored, 0).assign(to_native({}, "update_inplace", array))
        else:
            self._assign(array, "update_inplace")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        array = np.asarray(self.numpy(), dtype)
        return array.copy() if copy else array

    def _for_dlpack(self) -> Any:
        if isinstance(self._stored, DeviceTensor):
            return self._stored
        array = self.numpy()
        return (
            _native.bfloat16_for_dlpack(array.view(np.uint16)) if code_of(array.dtype) == BFLOAT16 else array
        )

    def __dlpack__(self, **options: Any) -> Any:
        return self._for_dlpack().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        device: tuple[int, int] = self._for_dlpack().__dlpack_device__()
        return device


def _dense(array: Array) -> Array:
    """Row-major and in this machine's byte order; a copy only if it has to be."""
    return np.asarray(array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder(), order="C")


def _in_raw_form(array: Array) -> Array | PackedArray:
    return PackedArray.pack(array) if is_packed(array.dtype) else _dense(array)


def _at_address(address: int, element_type: int | DTypeLike, shape: Sequence[int]) -> OrtValue:
    dtype = numpy_type(element_type)
    size = packed_size(dtype, shape) if is_packed(dtype) else math.prod(shape) * dtype.itemsize
    if min(shape, default=0) == 0 and len(shape) > 0:
        return OrtValue(np.empty(shape, dtype))
    if not address or dtype.hasobject or not dtype.isnative or min(shape, default=0) < 0:
        raise Error(f"cannot view address {address} as {dtype}{list(shape)}")
    memory = memoryview((ctypes.c_char * size).from_address(address))
    if is_packed(dtype):
        return OrtValue(PackedArray(np.frombuffer(memory, np.uint8), dtype, tuple(shape)))
    return OrtValue(np.frombuffer(memory, dtype).reshape(shape))


class IOBinding:
    """Inputs and outputs for `run_with_iobinding`. An output with a buffer is written there."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._buffers: dict[str, OrtValue | None] = {}
        self._on_gpu: dict[str, bool] = {}
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: int | DTypeLike,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        if device_type.lower() == "cuda":
            code = code_of(numpy_type(element_type))
            self._inputs[name] = DeviceTensor(
                _native.DeviceTensor.at_address(code, shape, buffer_ptr, device_id)
            )
            return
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
        on_gpu = device_type.lower() == "cuda"
        if not on_gpu:
            check_device(device_type)
        if buffer_ptr is None:
            self._buffers[name], self._on_gpu[name] = None, on_gpu
        elif element_type is None or shape is None:
            raise Error(f"output '{name}': a buffer needs element_type and shape")
        elif on_gpu:
            tensor = _native.DeviceTensor.at_address(
                code_of(numpy_type(element_type)), shape, buffer_ptr, device_id
            )
            self.bind_ortvalue_output(name, OrtValue(DeviceTensor(tensor)))
        else:
            self.bind_ortvalue_output(name, _at_address(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = ortvalue
        self._on_gpu.pop(name, None)

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value.numpy().copy() if value.is_tensor() else value._value for value in self._outputs]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._on_gpu.clear()
        self._outputs = []

    def synchronize_inputs(self) -> None:
        """Waits for the work on the session's stream, which includes its runs."""
        if (placement := self._session._placement).device != HOST:
            _native.wait_for_stream(placement.device, placement.stream)

    synchronize_outputs = synchronize_inputs

    def _run(self, session: "InferenceSession", options: "RunOptions | None") -> None:
        if not self._buffers:
            raise Error("no output is bound")
        if len(set(self._on_gpu.values())) > 1:
            raise Error("expected every output without a buffer on the CPU, or every one on the GPU")
        feed = {
            name: value._value if isinstance(value, OrtValue) else value
            for name, value in self._inputs.items()
        }
        places: dict[str, _native._Buffer] = {}
        for name, buffer in self._buffers.items():
            if buffer is not None and isinstance(buffer._stored, DeviceTensor):
                places[name] = name, borrow(buffer._stored, session._placement.stream)
            elif buffer is not None and (array := buffer._for_engine()) is not None:
                places[name] = name, code_of(array.dtype), array.shape, array.ctypes.data
        values = session._run(list(self._buffers), feed, options, any(self._on_gpu.values()), places.values())
        outputs = []
        for (name, buffer), value in zip(self._buffers.items(), values, strict=True):
            if buffer is not None and name not in places:
                found = OrtValue(value).numpy() if isinstance(value, DeviceTensor) else value
                buffer._assign(found, f"output '{name}'")
            outputs.append(buffer or OrtValue(value))
        self._outputs = outputs
