"""A disk cache of compiled functions that tolerates concurrent processes and damaged files.

numba numbers a function's cache files and lists them in an index, which it updates without a lock. Two processes that
compile different signatures can take the same number, after which one signature loads the other's code. Here a file
is named after its key and written atomically, so there is no shared state to update.
"""

import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.sigutils import normalize_signature

from stickbreak.kernels.jit.cache_key import compute_kernel_digest, describe_value

CHECKSUM_SIZE = hashlib.sha256().digest_size


class ChecksummedStore(IndexDataCacheFile):
    """One file per key, holding the SHA-256 checksum of a pickle and then the pickle."""

    def load(self, key: str) -> Any:
        """Return the data saved under `key`, or None if its file is missing, unreadable or damaged."""
        try:
            content = Path(self._data_path(key)).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:CHECKSUM_SIZE], content[CHECKSUM_SIZE:]
        return pickle.loads(payload) if hashlib.sha256(payload).digest() == checksum else None

    def save(self, key: str, data: Any) -> None:
        """Replace the file of `key` atomically."""
        payload = self._dump(data)
        with self._open_for_write(self._data_path(key)) as file:
            file.write(hashlib.sha256(payload).digest() + payload)


class KernelCache(FunctionCache):
    """numba's cache, in numba's choice of directory, with a `ChecksummedStore` and a key that covers all kernels."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = ChecksummedStore(self.cache_path, self._impl.filename_base, self._source_stamp)

    def save_overload(self, signature: Any, data: Any) -> None:
        """Save compiled code if possible. A full disk must not fail the call that compiled it."""
        with suppress(OSError):
            super().save_overload(signature, data)

    def _index_key(self, signature: Any, codegen: Any) -> str:
        argument_types = describe_value(tuple(normalize_signature(signature)[0]))
        key = argument_types, codegen.magic_tuple(), self._source_stamp, compute_kernel_digest()
        return f"{self._impl.filename_base}.{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.nbc"


def cache_on_disk[D](dispatcher: D) -> D:
    """Attach a `KernelCache` to `dispatcher`, a `numba.njit` function. Use this instead of `cache=True`.

    If no cache directory is writable, numba raises `RuntimeError`, and the function is compiled in every process.
    """
    with suppress(RuntimeError):
        dispatcher._cache = KernelCache(dispatcher.py_func)  # type: ignore[attr-defined]
    return dispatcher
