"""The compression of the store's rows, as docs/reference/store.md describes it, through the system's LZ4 library."""

import ctypes
import ctypes.util
from functools import cache

from .. import BenchError

STREAM_BYTES = 16_416


@cache
def _library() -> ctypes.CDLL:
    if not (name := ctypes.util.find_library("lz4")):
        raise BenchError("the LZ4 library is missing; install liblz4")
    return ctypes.CDLL(name)


class Dictionary:
    def __init__(self, words: bytes) -> None:
        self.words, self.loaded = words, ctypes.create_string_buffer(STREAM_BYTES)
        self.stream = ctypes.create_string_buffer(STREAM_BYTES)
        _library().LZ4_loadDict(self.loaded, words, len(words))

    def pack(self, text: str) -> bytes:
        plain = text.encode()
        packed = ctypes.create_string_buffer(2 * len(plain) + 16)
        # Copying the loaded state is far quicker than loading the words again.
        ctypes.memmove(self.stream, self.loaded, STREAM_BYTES)
        length = _library().LZ4_compress_fast_continue(self.stream, plain, packed, len(plain), len(packed), 1)
        return len(plain).to_bytes(4, "little") + packed.raw[:length]

    def unpack(self, packed: bytes) -> str:
        plain, block = ctypes.create_string_buffer(int.from_bytes(packed[:4], "little")), packed[4:]
        unpack = _library().LZ4_decompress_safe_usingDict
        if unpack(block, plain, len(block), len(plain), self.words, len(self.words)) != len(plain):
            raise BenchError("a stored row cannot be decompressed")
        return plain.raw.decode()
