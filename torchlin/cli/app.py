"""The commands, and how each way of ending becomes an exit status.

A command's module is imported only when it runs, so that `--help` waits for no heavy library.
"""

import gc
import logging
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cache
from importlib import import_module
from inspect import Parameter, Signature, signature
from typing import NoReturn

import typer
from typer.core import TyperCommand, TyperOption

import torchlin
from torchlin.cli import config, console, flags
from torchlin.errors import InputError, TrainingError, command_line_wording
from torchlin.runtime.distributed import was_launched

# Each command's flags, whose docstring is its help, and the module in `commands` that has its `run`.
_COMMANDS = {
    "train": (flags.TrainFlags, "train.command"),
    "evaluate": (flags.EvaluateFlags, "evaluate"),
    "predict": (flags.PredictFlags, "predict"),
    "explain": (flags.ExplainFlags, "explain"),
    "export": (flags.ExportFlags, "export"),
    "inspect": (flags.InspectFlags, "inspect"),
    "cv": (flags.CvFlags, "cv"),
    "tune": (flags.TuneFlags, "tune.command"),
    "compare": (flags.CompareFlags, "compare"),
}

app = typer.Typer(
    help="Logistic regression and SVMs for large tables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@cache
def _parser() -> Callable[..., object]:
    """Calling `app` would build every command and the checks of its flags anew, which takes 60 ms."""
    return typer.main.get_command(app)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its status: 0 done, 2 bad input, 1 training failed, 130 or 143 interrupted."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        with _terminating_by_exception(), _plain_warnings(), command_line_wording():
            _parser()(arguments, prog_name="torchlin", obj=arguments)
    except SystemExit as stop:
        if stop.code in (130, 143) and not was_launched():  # A launcher speaks for its ranks.
            console.note("Interrupted.")
        return stop.code if isinstance(stop.code, int) else 1
    except KeyboardInterrupt:
        return 130
    except TrainingError as error:
        console.error(f"Training failed. {error}")
        return 1
    except MemoryError:
        console.error("There is not enough memory.")
        return 1
    except (ValueError, OSError) as error:
        console.error(str(error))
        return 2
    return 0


def run(arguments: Sequence[str] | None = None) -> NoReturn:
    """`main`, as the whole life of a process."""
    # Imports make a million objects that never die. Searching them for garbage, again and again and once
    # more at the exit, took a quarter of a short command's time.
    gc.set_threshold(100_000)
    status = main(arguments)
    if "triton" not in sys.modules:  # It would list its objects as leaked.
        gc.freeze()
    sys.exit(status)


@contextmanager
def _terminating_by_exception() -> Iterator[None]:
    """Make SIGTERM unwind the stack, so that a checkpoint is written and scratch files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def terminate(*_: object) -> None:
        raise SystemExit(143)

    def terminate_again(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception in a callback from C, such as those of the compiler."""
        if lost.exc_type is SystemExit:
            threading.Timer(0.01, signal.raise_signal, [signal.SIGTERM]).start()
        else:
            hook(lost)

    previous, hook = signal.signal(signal.SIGTERM, terminate), sys.unraisablehook
    sys.unraisablehook = terminate_again
    try:
        yield
    finally:
        sys.unraisablehook = hook
        signal.signal(signal.SIGTERM, previous)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.note(record.getMessage(), about_data=False)


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """The package's log, too."""
    log, handler = logging.getLogger("torchlin"), _Notes()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: console.warn(str(message))
            yield
    finally:
        log.removeHandler(handler)


class _Command(TyperCommand):
    """Refuses two values for a flag that takes one. The parser would keep the last in silence."""

    def parse_args(self, context: typer.Context, arguments: list[str]) -> list[str]:  # type: ignore[override]
        collecting = copy(self)  # It parses the same words, and keeps every value.
        collecting.params = list(map(copy, self.params))
        options = [option for option in collecting.params if isinstance(option, TyperOption)]
        single = [option for option in options if not (option.multiple or option.is_flag)]
        for option in single:
            option.multiple = True
        given = collecting.make_parser(context).parse_args(list(arguments))[0]
        for option in single:
            values = given.get(str(option.name))
            if isinstance(values, list) and len(distinct := list(dict.fromkeys(values))) > 1:
                advice = " For several files, give their folder or a pattern." * (option.name == "data")
                both = " and ".join(map(repr, distinct))
                raise InputError(f"{option.opts[0]} takes one value, but is given {both}.{advice}")
        return super().parse_args(context, arguments)


def _register(name: str, declared: type, module: str) -> None:
    """Add a command that takes all its flags as one dataclass, whose fields typer reads."""

    def command(context: typer.Context, **values: object) -> None:
        given = declared(**config.without_overridden(context, values))
        if (getattr(given, "devices", None) or 1) > 1 and not was_launched():
            from torchlin.cli.commands.train.launcher import launch

            raise SystemExit(launch(given.devices, context.obj))
        import_module(f"torchlin.cli.commands.{module}").run(given)

    context = Parameter("context", Parameter.POSITIONAL_ONLY, annotation=typer.Context)
    parameters = [context, *signature(declared).parameters.values()]
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(name, cls=_Command, help=declared.__doc__)(command)


@app.callback(invoke_without_command=True)
def _version(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        console.result(f"torchlin {torchlin.__version__}")
        raise typer.Exit


for _name, _entry in _COMMANDS.items():
    _register(_name, *_entry)
