"""Compiles kernels with Numba, without the GIL, and caches the machine code on disk."""

import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Concatenate, cast

import numba
import numba.cpython.hashing  # defines symbols that cached code may use
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys
from numba.core.serialize import dumps
from numba.core.types import unliteral
from numba.extending import intrinsic

_DEFAULT_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_KERNEL_ROOT = Path(__file__).parent.parent
_KERNEL_IMPORT = re.compile(r"^\s*(?:lazy )?from bayesql\.udfs\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)

# The Numba signature and the code generator of an intrinsic whose callers get a `Result`.
type Definition[Result] = tuple[Any, Callable[..., Result]]


def jit[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """Return a decorator like numba.njit(**options). Division by zero gives inf or NaN, as in NumPy."""

    def compile_lazily(function: Function) -> Function:
        dispatcher: Any = numba.njit(**(_DEFAULT_OPTIONS | options))(function)
        enable_cache(dispatcher, function)
        # Numba would compile the function again for each literal that a caller passes.
        get_call_template = dispatcher.get_call_template
        dispatcher.get_call_template = lambda args, kws: get_call_template(tuple(map(unliteral, args)), kws)
        return cast(Function, dispatcher)

    return compile_lazily


def declare_intrinsic[**Parameters, Result](
    define: Callable[Concatenate[Any, Parameters], Definition[Result]],
) -> Callable[Parameters, Result]:
    """Return Numba's intrinsic(`define`), typed as compiled code calls it: without the typing context."""
    return cast(Callable[Parameters, Result], intrinsic(define))


def enable_cache(compiler: Any, function: Callable[..., Any]) -> None:
    """Make `compiler`, a Numba dispatcher or C callback, cache the machine code of `function`."""
    with suppress(RuntimeError):  # neither the package's directory nor the user's home is writable
        compiler._cache = _KernelCache(function)


class _KernelCache(FunctionCache):
    """Numba's cache, with one self-contained file for each signature.

    Numba's own index fails for good once it is truncated, and misses changes to the files that a function imports.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._source_path = Path(function.__code__.co_filename)

    def _get_path(self, signature: Any, target: Any) -> Path:
        settings = [os.environ.get(name) for name in ("NUMBA_BOUNDSCHECK", "NUMBA_OPT")]
        key = repr((self._name, signature, target.codegen().magic_tuple(), settings))
        return Path(self.cache_path, f"{self._source_path.stem}.{hashlib.sha256(key.encode()).hexdigest()[:24]}.nbc")

    def _compute_checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(_hash_sources(self._source_path) + payload).digest()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        self._path = self._get_path(sig, target_context)  # Numba's compiler lock is held until save_overload
        with suppress(OSError):
            content = self._path.read_bytes()
            if content[:32] == self._compute_checksum(content[32:]):
                rtsys.initialize(target_context)  # Numba would also import all that it needs to compile, in 0.3 s
                return self._impl.rebuild(target_context, pickle.loads(content[32:]))
        _announce_compilation()
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        if self._impl.check_cachable(data):
            payload = dumps(self._impl.reduce(data))
            with suppress(OSError):  # a partial file fails its checksum
                self._path.write_bytes(self._compute_checksum(payload) + payload)


@cache
def _hash_sources(path: Path) -> bytes:
    """Return a digest of the compiler's version, the file at `path` and every kernel module that it imports."""
    sources: dict[Path, str] = {}
    pending = [path]
    while pending:
        if (current := pending.pop()) in sources or not current.is_file():
            continue
        sources[current] = current.read_text(encoding="utf-8")
        for module, names in _KERNEL_IMPORT.findall(sources[current]):
            parent = _KERNEL_ROOT.joinpath(*module.split("."))
            pending += [parent.with_suffix(".py"), *(parent / f"{name}.py" for name in re.findall(r"\w+", names))]
    return hashlib.sha256(repr([sys.version, numba.__version__, *sources.values()]).encode()).digest()


@cache
def _announce_compilation() -> None:
    if sys.stderr and sys.stderr.isatty():
        print("bayesql: compiling kernels for their first use. This takes a few seconds, once.", file=sys.stderr)
