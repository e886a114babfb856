"""InferenceSession, shaped like ONNX Runtime's."""

import operator
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from unbent import _native
from unbent._binding import IOBinding, OrtValue
from unbent._device import UNSYNCHRONIZED
from unbent._dtypes import type_text
from unbent._errors import Error
from unbent._generate import Generator, integer, native_prompt, real, token_list
from unbent._options import RunOptions, SessionOptions, native_options, snapshot
from unbent._ort_tools import write_optimised_model
from unbent._providers import HOST, Placement, ProviderOptions, Providers, choose_placement
from unbent._stream import Stream
from unbent._trace import Trace
from unbent._values import Native, to_native


@dataclass(frozen=True)
class NodeArg:
    """An input or output of a model."""

    name: str
    type: str
    """Such as `tensor(float)` or `seq(tensor(int64))`."""
    shape: list[int | str | None]
    """Fixed, named and unknown sizes. Empty also if the rank is not known."""


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]
    graph_description: str = ""


class Inspection(NamedTuple):
    """What the compiler made of a model."""

    graph: str
    operator_counts: dict[str, int]
    fused_attention: int
    missed_attention: list[tuple[str, str]]
    """Node and reason."""
    target: str
    threads: int
    host_steps: list[tuple[str, str]]
    """Node and operator, for each step of a GPU session that runs on the host."""
    plain_steps: list[tuple[str, str]]
    """Node and operator, for each step of a CPU session that has no kernel."""
    padding: str
    """Whether the masked rows of a padded batch are skipped, or else why not."""
    batching: dict[str, str]
    """By output, what the graph proves about joining feeds into a batch, with and without padding."""


def _converter(session: _native.Session) -> "partial[Native]":
    declared = {
        name: (code, is_sequence, None if labels is None else _columns(labels))
        for name, code, _, is_sequence, _, labels in session.inputs() + session.overridable_inputs()
    }
    return partial(to_native, declared)


def build_engine(
    model: str | os.PathLike[str],
    engine: str | os.PathLike[str],
    sess_options: SessionOptions | None = None,
    examples: Iterable[Mapping[str, Any]] = (),
) -> None:
    """Writes one file, which `InferenceSession` takes, with the model, its weights and its precision.

    Each of `examples` is a feed to run first; with `tune`, the file keeps what they find.
    """

    def exercise(session: _native.Session) -> None:
        for feed in examples:
            session.run((), dict(feed), _converter(session), None, 0.0, 0, False, (), {})

    options = native_options(sess_options or SessionOptions()) | Placement().native_options()
    _native.build_engine(os.fsencode(model), os.fsencode(engine), options, exercise)


def _node_arg(declared: "_native._Declared", map_form: str) -> NodeArg:
    name, code, shape, is_sequence, is_optional, labels = declared
    if labels is not None:
        key = "string" if labels and isinstance(labels[0], str) else "int64"
        return NodeArg(name, map_form.format(f"map({key},{type_text(code, False, False)})"), [])
    return NodeArg(name, type_text(code, is_sequence, is_optional), [] if is_sequence else list(shape or []))


def _node_args(declared: "list[_native._Declared]", map_form: str = "{}") -> list[NodeArg]:
    return [_node_arg(each, map_form) for each in declared]


def _columns(labels: list[Any]) -> dict[Any, int]:
    """Sorted by label, as ONNX Runtime's maps are."""
    return dict(sorted((label, column) for column, label in enumerate(labels)))


class InferenceSession:
    """A compiled model. Any number of threads may run it at once, and it survives `fork` and pickling."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **kwargs: Any,
    ) -> None:
        """Other keywords tune ONNX Runtime's optimiser, and are ignored."""
        self._placement = choose_placement(providers, provider_options)
        # Libraries read these attributes of ONNX Runtime's session.
        self._model_path: str | None = None
        self._model_bytes: bytes | None = None
        self._sess_options = snapshot(sess_options) if sess_options else SessionOptions()
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._model_bytes = bytes(path_or_bytes)
        elif isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.path.join(os.getcwd(), os.fsdecode(path_or_bytes))
        else:
            raise TypeError(f"expected a path or bytes, found {type(path_or_bytes).__name__}")
        self._start()
        if self._sess_options.optimized_model_filepath:
            write_optimised_model(self._model_path or self._model_bytes or b"", self._sess_options, kwargs)

    def _start(self) -> None:
        options = self._sess_options
        trace = Trace(options.profile_file_prefix) if options.enable_profiling else None
        self._load()
        if trace:
            trace.loaded()
        self._trace = trace

    def _load(self) -> None:
        options = native_options(self._sess_options) | self._placement.native_options()
        model = os.fsencode(self._model_path) if self._model_path else self._model_bytes or b""
        self._sess = _native.Session.load(model, bool(self._model_path), options)
        self._to_native = _converter(self._sess)
        self._outputs: list[_native._Declared] | None = None
        self._zipped = {name: _columns(labels) for name, *_, labels in self._sess.outputs() if labels}

    def __getstate__(self) -> dict[str, Any]:
        """A session made from a path pickles as that path, and one made from bytes as those bytes."""
        remade = ("_sess", "_to_native", "_trace")
        return {key: value for key, value in vars(self).items() if key not in remade}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Computes the named outputs, or all of them, as NumPy arrays that no later run touches.

        The output of a `ZipMap` is a list of dicts.
        An input is a NumPy array, a DLPack tensor or a nested list; a list of those for a sequence;
        a dict for a map; or None for an optional.
        Inputs are never changed, and are copied only if their layout asks it.
        """
        return self._run(output_names, input_feed, run_options, False, (), self._zipped)

    def _run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None,
        device_outputs: bool,
        buffers: "Iterable[_native._Buffer]" = (),
        zipped: dict[str, dict[Any, int]] | None = None,
    ) -> list[Any]:
        if isinstance(output_names, str):
            raise Error(f"output_names: expected a list or None, found '{output_names}'")
        feed = input_feed if type(input_feed) is dict else dict(input_feed)
        stop, timeout = (None, 0.0) if run_options is None else (run_options._stop, run_options.timeout)
        stream, convert, synchronize = self._placement.stream, self._to_native, True
        if self._placement.device != HOST:
            convert = partial(convert, stream=stream)
            synchronize = run_options is None or run_options._entries.get(UNSYNCHRONIZED) != "1"
        elif device_outputs:
            raise Error("outputs can stay on a GPU only in a session that runs on one")
        run = (
            self._sess.run
            if self._trace is None
            else self._trace.recording(self._sess.run, self.get_providers()[0])
        )
        return run(
            output_names or (),
            feed,
            convert,
            stop,
            timeout,
            stream,
            device_outputs,
            buffers,
            zipped or {},
            synchronize=synchronize,
        )

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feed = {name: value._value for name, value in input_dict_ort_values.items()}
        return [OrtValue(value) for value in self.run(output_names, feed, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(outputs, user_data, error)` on another thread; the error is empty on success."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def stream(self, time_axes: Mapping[str, int]) -> Stream:
        """Takes the time axis of each input that will come in chunks.

        Raises `Error`, naming the node, if the model needs the whole input.
        """
        axes = {name: operator.index(axis) for name, axis in time_axes.items()}
        return Stream(self._sess.stream(axes), self._to_native)

    def generate(
        self,
        input_ids: Any,
        max_new_tokens: int,
        *,
        attention_mask: Any = None,
        eos_token_id: int | Iterable[int] | None = None,
        pad_token_id: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        names: Mapping[str, str] | None = None,
        caches: Mapping[str, str] | None = None,
        prompt_piece: int = 512,
        run_options: RunOptions | None = None,
        **inputs: Any,
    ) -> Generator:
        """Takes tokens [batch, length], and gives an iterator over the next tokens [batch] of a decoder.

        It takes the best token, unless `temperature`, `top_k` or `top_p` asks for a draw. Other keywords are
        inputs of the model that are the same at each step, such as an encoder's output. For a model with
        unusual names, `names` has its name for "input_ids", "attention_mask", "position_ids" or "logits", and
        `caches` the output that continues each input.
        """
        options = {
            "eos_token_ids": token_list("eos_token_id", eos_token_id),
            "pad_token_id": None if pad_token_id is None else integer("pad_token_id", pad_token_id),
            "temperature": None if temperature is None else real("temperature", temperature),
            "top_k": 0 if top_k is None else integer("top_k", top_k),
            "top_p": None if top_p is None else real("top_p", top_p),
            "repetition_penalty": real(
                "repetition_penalty", 1 if repetition_penalty is None else repetition_penalty
            ),
            "seed": None if seed is None else operator.index(seed) % 2**64,
            "names": dict(names or {}),
            "caches": dict(caches or {}),
            "prompt_piece": integer("prompt_piece", prompt_piece),
        }
        prompt = native_prompt(input_ids, attention_mask, max_new_tokens)
        return Generator(self._sess.generate(prompt, options, inputs, self._to_native), run_options)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(self, run_options)

    def inspect(self) -> Inspection:
        return Inspection(*self._sess.inspect())

    def end_profiling(self) -> str:
        """Writes the trace and gives its file's name, or "" if the session is not recording one."""
        if self._trace is None:
            return ""
        name = self._trace.write()
        self._trace = None
        return name

    def get_profiling_start_time_ns(self) -> int:
        """When the trace's clock started, since the epoch; 0 if the session is not recording one."""
        return self._trace.started_ns if self._trace else 0

    def get_inputs(self) -> list[NodeArg]:
        return _node_args(self._sess.inputs())

    def get_outputs(self) -> list[NodeArg]:
        """With the types and sizes that the model leaves open, where its inputs decide them."""
        if self._outputs is None:
            self._outputs = self._sess.infer_outputs()
        return _node_args(self._outputs, "seq({})")

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _node_args(self._sess.overridable_inputs())

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._sess.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._placement.provider_options()

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        if (placement := choose_placement(providers, provider_options)) != self._placement:
            self._placement = placement
            self._load()

    def disable_fallback(self) -> None:
        """A run that fails is never tried again on another provider."""

    enable_fallback = disable_fallback
