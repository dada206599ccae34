"""Arrays of text as their bytes."""

import numpy as np
import pyarrow as pa

TEXT = pa.large_string()


def buffers_of(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The int64 offsets, from 0, and the UTF-8 bytes of an array of `TEXT`."""
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    return bounds - bounds[0], np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]].copy()


def views_of(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Offsets and bytes, both read-only, so that one compilation serves. A null is an empty text."""
    texts = texts if texts.type == TEXT else texts.cast(TEXT)
    parts = _views(texts)
    if texts.null_count and (parts[0][1:] != parts[0][:-1])[texts.is_null().to_numpy(False)].any():
        return _views(texts.fill_null(""))
    return parts


def _views(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    _, offsets, data = (memoryview(buffer or b"").toreadonly() for buffer in texts.buffers())
    return np.frombuffer(offsets, np.int64)[texts.offset :][: len(texts) + 1], np.frombuffer(data, np.uint8)


def texts_from(offsets: np.ndarray, data: np.ndarray) -> pa.Array:
    """The inverse of `buffers_of`."""
    texts = pa.Array.from_buffers(TEXT, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
    texts.validate(full=True)
    return texts


def raw_codes(encoded: pa.DictionaryArray) -> np.ndarray:
    """Its indices, with -1 for a null. They are not copied if that is what lies under the nulls."""
    indices = encoded.indices
    if indices.null_count and indices.type == pa.int32():
        raw = np.frombuffer(indices.buffers()[1], np.int32)[indices.offset : indices.offset + len(indices)]
        if np.count_nonzero(raw == -1) == indices.null_count:
            return raw
    if indices.null_count or not pa.types.is_signed_integer(indices.type):
        indices = indices.cast(pa.int32()).fill_null(-1)
    return indices.to_numpy()
