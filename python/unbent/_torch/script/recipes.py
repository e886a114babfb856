"""TorchScript that is pasted into a lowered graph. None of it changes a list or a tensor in place."""

import torch
from torch import Tensor

from unbent._torch.script import operators  # noqa: F401


def from_front(at: int, length: int) -> int:
    return at + length * int(torch.ops.unbent.scalar(torch.tensor(at < 0), "Long"))


def positions(length: int) -> Tensor:
    return torch.arange(length, dtype=torch.int64)


def within(at: int, length: int) -> int:
    """Where a slice ends. As a size, and not in arithmetic, since engines follow sizes without running kernels."""
    return positions(length)[:at].size(0)


def mirrored(at: int) -> int:
    return -1 - at


def place_in_slice(at: int, first: int, length: int, step: int) -> int:
    return first + from_front(at, length) * step


def distance(start: int, stop: int, step: int) -> int:
    """Rounded up for a division by the step."""
    return max(stop - start + step - 1, 0)


def floor_divide(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode="floor")


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype)


def progression(first: int, length: int, step: int) -> Tensor:
    return positions(length) * step + first


def repeated_positions(length: int, times: int) -> Tensor:
    return positions(length).unsqueeze(0).expand(max(times, 0), length).reshape(-1)


def sorted_positions(order: Tensor, keys: Tensor, descending: bool) -> Tensor:
    """Stable once exported, as ONNX's TopK is."""
    return order.index_select(0, keys.index_select(0, order).sort(0, descending)[1])


def truths(tensor: Tensor) -> Tensor:
    return tensor.to(torch.bool)


def vector_of(numbers: list[Tensor]) -> Tensor:
    return torch.stack(numbers)


def vector_of_sizes(sizes: list[int]) -> Tensor:
    return torch.tensor(sizes, dtype=torch.int64)


def vector_length(vector: Tensor) -> int:
    return vector.size(0)


def vector_at(vector: Tensor, at: int) -> Tensor:
    return vector[at]


def vector_append(vector: Tensor, number: Tensor) -> Tensor:
    return torch.cat([vector, number.unsqueeze(0)])


def vector_insert(vector: Tensor, at: int, number: Tensor) -> Tensor:
    return torch.cat([vector[:at], number.unsqueeze(0), vector[at:]])


def vector_set(vector: Tensor, at: int, number: Tensor) -> Tensor:
    return vector.scatter(0, torch.tensor(at).unsqueeze(0), number.unsqueeze(0))


def vector_erase(vector: Tensor, at: int) -> Tensor:
    return torch.cat([vector[:at], vector[at + 1 :]])


def vector_take(vector: Tensor, order: Tensor) -> Tensor:
    return vector.index_select(0, order)


def vector_join(first: Tensor, second: Tensor) -> Tensor:
    return torch.cat([first, second])


def vector_flip(vector: Tensor) -> Tensor:
    return vector.flip(0)


def vector_slice(vector: Tensor, start: int, stop: int, step: int) -> Tensor:
    return vector[start:stop:step]


def vector_max(vector: Tensor) -> Tensor:
    return vector.max()


def vector_min(vector: Tensor) -> Tensor:
    return vector.min()


def vector_sum(vector: Tensor) -> Tensor:
    return vector.sum(0)


def vector_any(vector: Tensor) -> Tensor:
    return (vector != 0).long().sum(0) > 0


def vector_all(vector: Tensor) -> Tensor:
    return (vector == 0).long().sum(0) == 0


def vector_count(vector: Tensor, number: Tensor) -> Tensor:
    return (vector == number).long().sum(0)


def vector_index(vector: Tensor, number: Tensor) -> Tensor:
    return (vector == number).nonzero()[0, 0]


def vectors_differ(first: Tensor, second: Tensor) -> Tensor:
    shared = min(first.size(0), second.size(0))
    unequal = (first[:shared] != second[:shared]).long().sum(0)
    return unequal + max(first.size(0), second.size(0)) > shared


def sequence_of_rows(matrix: Tensor) -> list[Tensor]:
    rows: list[Tensor] = []
    for at in range(matrix.size(0)):
        rows = torch.ops.unbent.append(rows, matrix[at])
    return rows


def sequence_length(tensors: list[Tensor]) -> int:
    return len(tensors)


def sequence_at(tensors: list[Tensor], at: int) -> Tensor:
    return tensors[at]


def sequence_append(tensors: list[Tensor], last: Tensor) -> list[Tensor]:
    return torch.ops.unbent.append(tensors, last)


def sequence_insert(tensors: list[Tensor], at: int, new: Tensor) -> list[Tensor]:
    return torch.ops.unbent.insert(tensors, at, new)


def sequence_set(tensors: list[Tensor], at: int, new: Tensor) -> list[Tensor]:
    return torch.ops.unbent.insert(torch.ops.unbent.erase(tensors, at), at, new)


def sequence_erase(tensors: list[Tensor], at: int) -> list[Tensor]:
    return torch.ops.unbent.erase(tensors, at)


def sequence_take(tensors: list[Tensor], order: Tensor) -> list[Tensor]:
    taken: list[Tensor] = []
    for at in range(order.size(0)):
        taken = torch.ops.unbent.append(taken, tensors[int(order[at])])
    return taken


def sequence_join(first: list[Tensor], second: list[Tensor]) -> list[Tensor]:
    for at in range(len(second)):
        first = torch.ops.unbent.append(first, second[at])
    return first


def join_vectors(vectors: list[Tensor], joined: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Onto an empty `joined` and `lengths`."""
    for at in range(len(vectors)):
        joined = torch.cat([joined, vectors[at]])
        lengths = vector_append(lengths, torch.tensor(vectors[at].size(0)))
    return joined, lengths


def split_vector(joined: Tensor, lengths: Tensor) -> list[Tensor]:
    vectors: list[Tensor] = []
    start = 0
    for at in range(lengths.size(0)):
        stop = start + int(lengths[at])
        vectors = torch.ops.unbent.append(vectors, joined[start:stop])
        start = stop
    return vectors


def padded_to(steps: Tensor, lengths: Tensor, padding: float, total: int) -> Tensor:
    times = positions(total)
    is_padding = (times.unsqueeze(1) >= lengths).unsqueeze(2)
    return steps.index_select(0, times.clamp(max=steps.size(0) - 1)).masked_fill(is_padding, padding)
