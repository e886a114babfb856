"""Checks each wrapped instruction against its definition: `instructions.py SRC` prints the verdicts.

The emulator passes the same checks, so a GPU that passes them agrees with the emulator.
"""

import ctypes
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu import nvrtc

SOURCE = """#include "kernels/cuda/hardware.cuh"
namespace unbent::cuda {
struct Room { u16 a[16][16]; u16 b[16][8]; };
struct Data { Room given; float reals[32]; u32 words[32][8]; u32 out[32][36]; i64 largest; };
struct Probe { Data* data; };
UNBENT_KERNEL(probe, 32, 2, Probe) {
  Data& data = *arguments.data;
  Room& room = *static_cast<Room*>(shared_bytes());
  const int lane = thread_index();
  if (lane == 7) room = data.given;
  barrier();
  u32 a[4], b[4];
  load_matrices(a, &room.a[lane % 16][lane / 16 * 8]);
  load_matrices_transposed(b, &room.b[lane % 16][0]);
  float sums[4] = {1, 1, 1, 1};
  multiply_matrices(sums, a, b[0], b[1]);
  warp_barrier();
  u32* out = data.out[lane];
  for (int i = 0; i < 4; ++i) out[i] = a[i], out[4 + i] = b[i], out[8 + i] = bit_cast<u32>(sums[i]);
  const float real = data.reals[lane];
  out[12] = bit_cast<u32>(shuffle_xor(real, 5));
  out[13] = ballot(lane % 3 == 0);
  out[14] = count_bits(out[13]);
  out[15] = to_half(real);
  out[16] = bit_cast<u32>(from_half(out[15]));
  out[17] = bit_cast<u32>(fast_exp(-fabsf(real)));
  out[18] = barrier_or(lane == 9) + 2 * barrier_or(false);
  out[19] = to_halves(real, data.reals[31 - lane]);
  out[20] = bit_cast<u32>(fast_reciprocal(1 + fabsf(real)));
  out[21] = bit_cast<u32>(reciprocal_root(fabsf(real)));
  const u32* words = data.words[lane];
  const u32 bytes[4] = {words[0], words[1], words[2], words[3]};
  i32 whole[2][4] = {{1, 1, 1, 1}, {1, 1, 1, 1}};
  multiply_bytes<false>(whole[0], bytes, words[4], words[5]);
  multiply_bytes<true>(whole[1], bytes, words[4], words[5]);
  for (int i = 0; i < 8; ++i) out[22 + i] = whole[i / 4][i % 4];
  u32* mine = static_cast<u32*>(shared_bytes()) + 4 * lane;
  start_copy(mine, words, lane % 17);
  group_copies();
  group_copies();
  await_copies<1>();
  for (int i = 0; i < 4; ++i) out[30 + i] = mine[i];
  atomic_max(&data.largest, static_cast<i64>(lane) << 40);
}
}
"""
DATA = np.dtype(
    [
        ("a", "f2", (16, 16)),
        ("b", "f2", (16, 8)),
        ("reals", "f4", 32),
        ("words", "u1", (32, 32)),
        ("out", "u4", (32, 36)),
        ("largest", "i8"),
    ]
)


def run_probe(source: Path, data: NDArray[Any]) -> None:
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: Any) -> None:
        if status := getattr(driver, name)(*arguments):
            raise RuntimeError(f"{name} gave {status}")

    def made_by(name: str, *arguments: Any) -> ctypes.c_void_p:
        result = ctypes.c_void_p()
        call(name, ctypes.byref(result), *arguments)
        return result

    call("cuInit", 0)
    call("cuCtxPushCurrent_v2", made_by("cuDevicePrimaryCtxRetain", 0))
    # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and MINOR.
    major, minor = (made_by("cuDeviceGetAttribute", attribute, 0).value or 0 for attribute in (75, 76))
    image, _ = nvrtc.compile_source(
        SOURCE, nvrtc.options_for(f"sm_{major}{minor}"), nvrtc.read_headers(source)
    )
    function = made_by("cuModuleGetFunction", made_by("cuModuleLoadData", image), b"probe")
    size, host = ctypes.c_size_t(data.nbytes), ctypes.c_void_p(data.ctypes.data)
    address = made_by("cuMemAlloc_v2", size)
    call("cuMemcpyHtoDAsync_v2", address, host, size, None)
    call(
        "cuLaunchKernel",
        function,
        1,
        1,
        1,
        32,
        1,
        1,
        768,
        None,
        (ctypes.c_void_p * 1)(ctypes.addressof(address)),
        None,
    )
    call("cuMemcpyDtoHAsync_v2", host, address, size, None)
    call("cuStreamSynchronize", None)


def in_lanes(matrices: list[NDArray[Any]]) -> NDArray[Any]:
    """Lane i holds the i-th 32nd of each matrix, such as elements 2i and 2i + 1 of 8x8."""
    return np.concatenate([matrix.reshape(32, -1) for matrix in matrices], axis=1)


def verdicts(source: Path) -> dict[str, bool]:
    data, random, lanes = np.zeros((), DATA), np.random.default_rng(0), np.arange(32)
    data["a"], data["b"] = random.integers(-9, 9, (16, 16)), random.integers(-9, 9, (16, 8))
    data["reals"] = [np.inf, -np.inf, 65520, 65519, 1e-7, -3e-8, 2049, 2051, *random.standard_normal(24) * 9]
    left, right = random.integers(0, 256, (16, 32), "u1"), random.integers(-128, 128, (8, 32), "i1")
    quarters = [left[:8, :16], left[8:, :16], left[:8, 16:], left[8:, 16:]]
    data["words"][:, :24] = in_lanes([*quarters, right[:, :16].view("u1"), right[:, 16:].view("u1")])
    run_probe(source, data)
    sums = [left.view(kind).astype("i4") @ right.T.astype("i4") + 1 for kind in ("u1", "i1")]
    copied = np.where(np.arange(16) < lanes[:, None] % 17, data["words"][:, :16], 0)
    a, b, reals, out = data["a"], data["b"], data["reals"], data["out"]
    floats, halves = out.view("f4"), out.view("f2")
    product = a.astype("f4") @ b.astype("f4") + 1
    with np.errstate(over="ignore"):
        rounded = reals.astype("f2")
    same = {
        "load_matrices": halves[:, :8] == in_lanes([a[:8, :8], a[8:, :8], a[:8, 8:], a[8:, 8:]]),
        "load_matrices_transposed": halves[:, 8:16] == in_lanes([b[:8].T, b[8:].T] * 2),
        "multiply_matrices": floats[:, 8:12] == in_lanes([product[:8], product[8:]]),
        "shuffle_xor": floats[:, 12] == reals[lanes ^ 5],
        "ballot": out[:, 13] == np.sum(1 << lanes[::3]),
        "count_bits": out[:, 14] == 11,
        "to_half": out[:, 15] == rounded.view("u2"),
        "from_half": floats[:, 16] == rounded,
        "fast_exp": np.abs(floats[:, 17] - np.exp(-np.abs(reals))) <= 1e-6,
        "to_halves": halves[:, 38:40] == np.stack([rounded, rounded[::-1]], axis=1),
        "fast_reciprocal": np.abs(floats[:, 20] - 1 / (1 + np.abs(reals))) <= 1e-6,
        "reciprocal_root": np.isclose(floats[:, 21], np.abs(reals.astype("f8")) ** -0.5, 2.4e-7, 0),
        "multiply_bytes": out.view("i4")[:, 22:30]
        == in_lanes([*np.split(sums[0], 2), *np.split(sums[1], 2)]),
        "start_copy": out.view("u1")[:, 120:136] == copied,
        "barrier_or": out[:, 18] == 1,
        "atomic_max": data["largest"] == 31 << 40,
    }
    return {name: bool(np.all(truths)) for name, truths in same.items()}


if __name__ == "__main__":
    found = verdicts(Path(sys.argv[1]))
    print(json.dumps(found))
    sys.exit(not all(found.values()))
