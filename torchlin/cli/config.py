"""Options in YAML. Values go through the parser as text, so a file and a flag cannot disagree in meaning."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import typer
import yaml
from typer.core import TyperCommand, TyperOption

from torchlin.cli.lists import join_list, split_list
from torchlin.errors import InputError
from torchlin.runtime.files import replacing

_OPPOSITES = dict.fromkeys(("true", "yes", "on", "y", "t", "1"), "false") | dict.fromkeys(
    ("false", "no", "off", "n", "f", "0"), "true"
)
NONE_IS_A_VALUE = ("scale", "clip_norm")
# Repeating a finished run should neither replace its model nor change how results are printed.
NOT_RECORDED = ("config", "out", "json", "verbose", "resume", "report")
# A flag sets aside what the file says about the settings that would contradict or outrank it.
_OVERRIDES = {"data": ("dataset", "rows"), "dataset": ("data",), "C": ("alpha",), "alpha": ("C",)}
_OVERRIDES["auto"] = ("C", "alpha", "bins", "crosses")


class _TextLoader(yaml.SafeLoader):
    """Leaves every scalar but null as text: YAML would turn the label `no` into False, and `010` into 8."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        letter: [entry for entry in entries if entry[0].endswith(":null")]
        for letter, entries in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


# YAML spells infinity `.inf`, also in the config of a run with `--C inf`, and the flags spell it `inf`.
_TextLoader.add_implicit_resolver("!infinity", re.compile(r"^\.(inf|Inf|INF)$"), ["."])
_TextLoader.add_constructor("!infinity", lambda _loader, _node: "inf")


def read_yaml(text: str | bytes, origin: object) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not valid YAML: {error}") from None


def load_defaults(context: typer.Context, path: Path | None) -> Path | None:
    """Make the file's settings the defaults of the command's flags, passing over those of other commands."""
    if path is None:
        return None
    settings = read_yaml(path.read_bytes(), path) or {}
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold lines such as `max_epochs: 20`.")

    commands = context.find_root().command.commands  # type: ignore[attr-defined]
    options = _options(commands[context.command.name])
    known = {name for command in commands.values() for name in _options(command)}
    defaults: dict[str, str | list[str]] = {}
    for key, value in settings.items():
        name = str(key).replace("-", "_")
        if name not in known:
            hint = "".join(f" Did you mean {close!r}?" for close in get_close_matches(name, options, n=1))
            raise InputError(f"{path}: {key!r} is not an option.{hint}")
        # Each command writes another kind of file, and one must not replace another's.
        if name not in options or (name == "out" and context.command.name not in ("train", "tune")):
            continue
        option, negated = options[name]
        if value is None and name not in NONE_IS_A_VALUE:
            continue
        if name in _ONE_EACH:
            defaults[name] = _ONE_EACH[name](value)
            continue
        text = _as_text(value)
        if negated:
            text = _OPPOSITES.get(text.lower(), text)
        defaults[str(option.name)] = [text] if option.multiple else text
    context.default_map = defaults
    return path


def load_run(context: typer.Context, folder: Path | None) -> Path | None:
    """Make a run's settings the defaults."""
    if folder is not None:
        if (folder / "config.yaml").is_file():
            load_defaults(context, folder / "config.yaml")
        elif int(os.environ.get("RANK", 0)) == 0:  # Another machine may not have it, and is given the flags.
            raise InputError(f"--resume takes the folder of a run, but {folder} has no config.yaml.")
    return folder


def _options(command: TyperCommand) -> dict[str, tuple[TyperOption, bool]]:
    """By each key that a file may have: the flag, and whether the key is its opposite."""
    options = {
        flag.removeprefix("--").replace("-", "_"): (option, flag in option.secondary_opts)
        for option in command.params
        for flag in (*option.opts, *option.secondary_opts)
        if isinstance(option, TyperOption)
        and option.name not in ("config", "resume")
        and flag.startswith("--")
    }
    return options | ({"random_state": options["seed"]} if "seed" in options else {})


def _crosses(value: object) -> list[str]:
    """`[a, b]` is one cross; `[[a, b], [c, d]]` and `["a,b", "c,d"]` are two."""
    if isinstance(value, list) and any(not isinstance(item, str) or "," in item for item in value):
        return list(map(_as_text, value))
    return [_as_text(value)] if value else []


def _grids(value: object) -> list[str]:
    if isinstance(value, dict):
        return [f"{name}={_as_text(values)}" for name, values in value.items()]
    return _splits(value)


def _splits(value: object) -> list[str]:
    if isinstance(value, dict):
        return [f"{name}={separator or ''}" for name, separator in value.items()]
    return list(map(str, value if isinstance(value, list) else [value]))


# Flags that take one item at each use, and not a comma list.
_ONE_EACH = {
    "grid": _grids,
    "subset": _crosses,
    "cross": _crosses,
    "multi": _splits,
    "columns": lambda value: [yaml.safe_dump(value)],
}


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        return join_list(f"{key}={item}" for key, item in value.items())
    if isinstance(value, list):
        return join_list(value)
    return "none" if value is None else str(value)


def without_overridden(context: typer.Context, values: dict[str, object]) -> dict[str, object]:
    """The values of a command's flags, less the file's settings that the command line makes moot."""
    origin = {name: getattr(context.get_parameter_source(name), "name", None) for name in values}
    overrides = {**_OVERRIDES, "model": ("loss",) if values.get("model") == "logreg" else ()}
    overridden = {
        other
        for name, others in overrides.items()
        for other in others
        if origin.get(name) == "COMMANDLINE" and origin.get(other) == "DEFAULT_MAP"
    }
    return {name: value for name, value in values.items() if name not in overridden}


def save_config(settings: Mapping[str, object], path: Path, comments: Sequence[str] = ()) -> None:
    """Write the settings that are not None, in a form that works from any folder. A comment is one line."""
    plain = {name: _plain(name, value) for name, value in settings.items() if value is not None}
    text = "".join(f"# {comment}\n" for comment in comments)
    with replacing(path) as scratch:
        scratch.write_text(
            text + yaml.safe_dump(plain, sort_keys=False, allow_unicode=True), encoding="utf-8"
        )


def specs_in(texts: Sequence[str] | None) -> list[Any]:
    """The columns that every use of `--columns` declares."""
    parsed = [read_yaml(text, "--columns") for text in texts or ()]
    return [spec for specs in parsed for spec in (specs if isinstance(specs, list) else [specs])]


def _plain(name: str, value: object) -> object:
    if name in ("data", "test", "validation") and isinstance(value, str):
        from torchlin.io.locations import is_url, without_secrets  # `--help` need not wait for pyarrow.

        return without_secrets(value) if is_url(value) else str(Path(value).absolute())
    if name == "C" and isinstance(value, str):
        with suppress(ValueError):
            return float(value)
    if isinstance(value, Path):
        return str(value.absolute())
    if isinstance(value, list):
        return (
            specs_in(value) if name == "columns" else list(value) if name in _ONE_EACH else split_list(value)
        )
    return str(value) if isinstance(value, str) else value  # an enum member is a string too
