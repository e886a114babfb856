"""TorchScript graphs."""

from collections.abc import Iterator
from typing import Any


def all_nodes(block: Any) -> Iterator[Any]:
    """In order, with those of inner blocks."""
    for node in list(block.nodes()):
        yield node
        for inner in node.blocks():
            yield from all_nodes(inner)
