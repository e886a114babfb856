"""Engine files, read and written as the manual describes them."""

import struct

import xxhash

PIECE = 1 << 20


def hash_of(data):
    return xxhash.xxh3_128_digest(data)[::-1]


def sections_of(data):
    entries = struct.iter_unpack("<16sQQ16s", data[24 : 24 + 48 * struct.unpack_from("<I", data, 12)[0]])
    return {name.rstrip(b"\0").decode(): data[start : start + size] for name, start, size, _ in entries}


def pack_engine(sections):
    table, offset = b"", 4096
    for name, data in sections.items():
        checksum = hash_of(b"".join(hash_of(data[at : at + PIECE]) for at in range(0, len(data), PIECE)))
        table += struct.pack("<16sQQ16s", name.encode(), offset, len(data), checksum)
        offset += len(data)
    front = b"\x89UNBENT\n" + struct.pack("<IIQ", 1, len(sections), offset) + table
    return (front + hash_of(front)).ljust(4096, b"\0") + b"".join(sections.values())
