"""Gives an exported model its names, and keeps it: as bytes, or in a folder if it is too large for that."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from unbent._errors import Error

LARGEST_IN_BYTES = 2**31 - 2**26
"""Of weights. A protocol buffer ends at 2 GiB."""


class Folder:
    """Lasts as long as this object does, in the process that made it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="unbent-"))
        weakref.finalize(self, _remove, self.path, os.getpid())


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)


def store(model: Any) -> tuple[bytes | Path, Folder | None]:
    import onnx_ir as ir
    from onnx_ir.passes.common import NameFixPass

    NameFixPass()(model)
    weights = [value.const_value for graph in model.graphs() for value in graph.initializers.values()]
    if sum(tensor.nbytes for tensor in weights if tensor is not None) <= LARGEST_IN_BYTES:
        return ir.to_proto(ir.external_data.load_to_model(model)).SerializeToString(), None
    folder = Folder()
    ir.save(model, folder.path / "model.onnx", external_data="model.onnx.data")
    return folder.path / "model.onnx", folder


@contextmanager
def _beside(path: Path) -> Iterator[Path]:
    """A folder from which files can be renamed to their places, so that a failure leaves the old ones whole."""
    try:
        with tempfile.TemporaryDirectory(prefix=".unbent-", dir=path.parent) as folder:
            yield Path(folder)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from error


def save_onnx(model: bytes | str, path: Path) -> None:
    """The weights of a model that is kept in a folder go beside it, with `.data` added to its name."""
    with _beside(path) as folder:
        if isinstance(model, bytes):
            (folder / path.name).write_bytes(model)
        else:
            import onnx_ir as ir

            data = f"{path.name}.data"
            ir.save(ir.load(model), folder / path.name, format="protobuf", external_data=data)
            (folder / data).replace(path.with_name(data))
        (folder / path.name).replace(path)


@contextmanager
def as_file(model: bytes | str, near: Path) -> Iterator[str | Path]:
    if isinstance(model, str):
        yield model
        return
    with _beside(near) as folder:
        (folder / "model.onnx").write_bytes(model)
        yield folder / "model.onnx"
