"""Each way to generate, as a function from a prompt to its greedy tokens."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from engines import Job, onnxruntime_session
from numpy.typing import NDArray

from generation.model import Model

STEPS = 32

Tokens = NDArray[np.int64]
Engine = Callable[[Tokens], Iterator[int]]


def open_session(module: Any, model: Model, threads: int) -> Any:
    if module.__name__ == "onnxruntime":
        return onnxruntime_session(module, Job(model.path, threads, None))
    return module.InferenceSession(model.path, module.SessionOptions(intra_op_num_threads=threads))


def step_inputs(session: Any, ids: Tokens, length: int) -> dict[str, Tokens]:
    total = length + ids.shape[1]
    feed = {"input_ids": ids, "attention_mask": np.ones((1, total), np.int64)}
    if any(value.name == "position_ids" for value in session.get_inputs()):
        feed["position_ids"] = np.arange(length, total)[None]
    return feed


def blank_caches(model: Model, capacity: int) -> dict[str, NDArray[Any]]:
    return {
        name: np.zeros((1, heads, capacity, width), dtype)
        for name, (heads, width, dtype) in model.caches.items()
    }


def present_of(past: str) -> str:
    return past.replace("past_key_values", "present")


def by_generate(model: Model, threads: int) -> Engine:
    session = open_session(importlib.import_module("unbent"), model, threads)
    return lambda ids: (int(step[0]) for step in session.generate(ids, max_new_tokens=STEPS + 1))


def by_run(name: str, model: Model, threads: int) -> Engine:
    """Each present is passed back as the next past."""
    session = open_session(importlib.import_module(name), model, threads)
    wanted = ["logits", *map(present_of, model.caches)]

    def steps(ids: Tokens) -> Iterator[int]:
        caches, length = blank_caches(model, 0), 0
        for _ in range(STEPS + 1):
            logits, *presents = session.run(wanted, step_inputs(session, ids, length) | caches)
            caches = dict(zip(caches, presents, strict=True))
            length, ids = length + ids.shape[1], logits[:, -1:].argmax(-1)
            yield ids.item()

    return steps


def by_binding(name: str, model: Model, threads: int) -> Engine:
    """Past and present are one buffer if the model allows it. Otherwise each present is bound as the next past."""
    module = importlib.import_module(name)
    session = open_session(module, model, threads)

    def steps(ids: Tokens) -> Iterator[int]:
        blanks = blank_caches(model, ids.shape[1] + STEPS if model.shares_buffer else 0)
        caches = [module.OrtValue.ortvalue_from_numpy(blank) for blank in blanks.values()]
        binding, length = session.io_binding(), 0
        for _ in range(STEPS + 1):
            for key, value in step_inputs(session, ids, length).items():
                binding.bind_cpu_input(key, value)
            binding.bind_output("logits")
            for past, cache in zip(model.caches, caches, strict=True):
                if not model.shares_buffer:
                    binding.bind_ortvalue_input(past, cache)
                    binding.bind_output(present_of(past))
                elif length == 0:
                    binding.bind_ortvalue_input(past, cache)
                    binding.bind_ortvalue_output(present_of(past), cache)
            session.run_with_iobinding(binding)
            logits, *presents = binding.get_outputs()
            caches = caches if model.shares_buffer else presents
            length, ids = length + ids.shape[1], logits.numpy()[:, -1:].argmax(-1)
            yield ids.item()

    return steps


def by_llama_cpp(model: Model, threads: int) -> Engine:
    """At its defaults, with which its cache is float16 whatever the weights are."""
    llama = importlib.import_module("llama_cpp")
    llama.llama_backend_init()
    weights = llama.llama_model_load_from_file(
        bytes(model.path.with_suffix(".gguf")), llama.llama_model_default_params()
    )
    settings = llama.llama_context_default_params()
    settings.n_threads = settings.n_threads_batch = threads
    settings.n_ctx = settings.n_batch = llama.llama_model_n_ctx_train(weights)
    context = llama.llama_init_from_model(weights, settings)
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(weights))

    def steps(ids: Tokens) -> Iterator[int]:
        llama.llama_memory_clear(llama.llama_get_memory(context), False)
        tokens = ids[0].tolist()
        for _ in range(STEPS + 1):
            array = (llama.llama_token * len(tokens))(*tokens)
            if status := llama.llama_decode(context, llama.llama_batch_get_one(array, len(tokens))):
                raise RuntimeError(f"llama_decode gave {status}")
            tokens = [
                int(np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), [vocabulary]).argmax())
            ]
            yield tokens[0]

    return steps


ENGINES: dict[str, Callable[[Model, int], Engine]] = {
    "generate": by_generate,
    "unbent run": partial(by_run, "unbent"),
    "unbent binding": partial(by_binding, "unbent"),
    "onnxruntime run": partial(by_run, "onnxruntime"),
    "onnxruntime binding": partial(by_binding, "onnxruntime"),
    "llama.cpp": by_llama_cpp,
}
