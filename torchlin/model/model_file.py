"""The model file: a safetensors file whose metadata holds a JSON description and a checksum.

In the description, `{"$array": name}` stands for one of the file's arrays. A large array that is mostly zero
is `{"$rows": count, "places": ..., "values": ...}`: its length, and the places and values of its other rows.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from torchlin.errors import InputError
from torchlin.model.migration import migrate
from torchlin.runtime.files import replacing

#: Raise this when the layout changes, and teach `migration.py` to bring older layouts up to date.
FORMAT_VERSION = 3
# Shorter arrays are written whole.
_LONG = 1 << 16


def checksum(description: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()


def describe(state: Mapping[str, object]) -> tuple[str, dict[str, np.ndarray]]:
    """The description, and the arrays that it names."""
    arrays: dict[str, np.ndarray] = {}
    written: dict[int, object] = {}

    def whole(array: np.ndarray) -> object:
        name = f"array_{len(arrays)}"
        arrays[name] = np.ascontiguousarray(array)
        return {"$array": name}

    def stored(array: np.ndarray) -> object:
        if array.ndim == 0 or len(array) < _LONG or np.count_nonzero(array) > array.size // 4:
            return whole(array)
        places = np.unique(array.nonzero()[0])
        return {"$rows": len(array), "places": whole(places), "values": whole(array[places])}

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if id(value) not in written:  # An array that two parts of the model share is written once.
                written[id(value)] = stored(value)
            return written[id(value)]
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        raise InputError(f"A model file cannot hold {value!r}; use JSON values in metadata_.")

    return json.dumps(state, default=plain), arrays


def from_description(description: str, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The inverse of `describe`."""

    def with_arrays(value: dict[str, Any]) -> Any:
        if value.keys() == {"$rows", "places", "values"} and isinstance(value["values"], np.ndarray):
            array = np.zeros((value["$rows"], *value["values"].shape[1:]), value["values"].dtype)
            array[value["places"]] = value["values"]
            return array
        name = value.get("$array")
        return arrays[name] if len(value) == 1 and isinstance(name, str) and name in arrays else value

    return dict(json.loads(description, object_hook=with_arrays))


def write(path: str | os.PathLike[str], state: Mapping[str, Any]) -> None:
    description, arrays = describe(state)
    metadata = {
        "format": "torchlin",
        "format_version": str(FORMAT_VERSION),
        "model": description,
        "sha256": checksum(description, arrays),
    }
    with replacing(path) as scratch:
        scratch.write_bytes(save(arrays, metadata))


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    Path(path).open("rb").close()  # For the usual error if it is absent, a folder or not ours to read.
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != "torchlin":
                raise InputError(f"{path} is a safetensors file, but not a torchlin model.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is not a torchlin model: {error}.") from None
    version, description = metadata.get("format_version", ""), metadata.get("model", "")
    if version.isdecimal() and int(version) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, from a newer torchlin; this one reads up to version "
            f"{FORMAT_VERSION}. Upgrade torchlin."
        )
    if not version.isdecimal() or not int(version) or metadata.get("sha256") != checksum(description, arrays):
        raise InputError(f"{path} is damaged: its contents do not match its checksum.")

    state = from_description(description, arrays)
    migrate(state, int(version))
    return state
