"""A step is many small loops, which Numba compiles. Set NUMBA_DISABLE_JIT=1 to run them as plain Python.

A kernel is compiled once for each set of argument types, which takes seconds. So give it C-ordered, writable arrays,
and a float where it takes one. Loops compile far faster than whole-array expressions, and `:=` may not at all.
"""

import hashlib
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import parent_process
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, InTreeCacheLocator
from numba.core.event import Event, Listener, register
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def cache_folder(name: str) -> Path | None:
    """A folder of this user's for what can be made again; None if there is none that can be written."""
    with suppress(OSError, RuntimeError):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stillwell" / name
        folder.mkdir(0o700, parents=True, exist_ok=True)
        return folder if os.access(folder, os.W_OK) else None
    return None


def _version() -> str:
    """Numba would miss a change to a constant or a function in another file, so this depends on all of them."""
    package = Path(__file__).parents[1]
    compiled = sorted([*package.glob("core/*.py"), *package.glob("detectors/given/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in compiled)).hexdigest()[:16]


class _Locator(InTreeCacheLocator):
    def get_cache_path(self) -> str:
        return str(CACHE)

    def ensure_cache_path(self) -> None:
        """It has been made."""


class _Files(CompileResultCacheImpl):
    _locator_classes = [_Locator]


class _Cache(FunctionCache):
    """A full disk, or a file that a power cut left short, costs only the time to compile."""

    _impl_class = _Files

    def _guard_against_spurious_io_errors(self) -> Any:
        return suppress(OSError, EOFError, UnpicklingError)

    def _save_overload(self, sig: Any, data: Any) -> None:
        try:
            super()._save_overload(sig, data)  # type: ignore[no-untyped-call]
        except (EOFError, UnpicklingError):  # its index
            self.flush()  # type: ignore[no-untyped-call]
            super()._save_overload(sig, data)  # type: ignore[no-untyped-call]


class _Notice(Listener):
    """Says once why there is a wait."""

    said = False

    def on_start(self, event: Event) -> None:
        if not (self.said or parent_process()):
            self.said, level = True, logging.WARNING if sys.stderr.isatty() else logging.INFO
            kept = f"It is kept in {CACHE}" if CACHE else "Set XDG_CACHE_HOME to a writable folder, to keep it"
            logging.getLogger(__name__).log(level, "Compiling the detector takes up to half a minute. %s.", kept)

    def on_end(self, event: Event) -> None:
        pass


register("numba:compile", _Notice())  # type: ignore[no-untyped-call]
CACHE = cache_folder(_version())
OPTIONS: dict[str, Any] = {"error_model": "numpy", "boundscheck": True}  # as in numpy; the checks cost about 5%


def kernel(function: Function) -> Function:
    """Compiled, for Python to call."""
    options: dict[str, Any] = OPTIONS | {"nogil": True, "no_cfunc_wrapper": True}
    compiled: Any = numba.njit(function, **options)
    if CACHE:
        compiled._cache = _Cache(function)  # type: ignore[no-untyped-call]
    return cast(Function, compiled)


def inner(function: Function) -> Function:
    """Compiled into each kernel that calls it."""
    return register_jitable(**OPTIONS)(function)
