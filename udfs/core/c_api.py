"""DuckDB's C API, version 1, through ctypes. This module loads neither NumPy nor Numba."""

import ctypes
import re
from collections import deque
from enum import IntEnum
from functools import cache
from importlib.util import find_spec
from typing import Any

_LIBRARY = ctypes.CDLL(getattr(find_spec("_duckdb"), "origin", None))


class TypeId(IntEnum):
    """The members of duckdb_type that kernels use."""

    BOOLEAN = 1
    INTEGER = 4
    BIGINT = 5
    UBIGINT = 9
    DOUBLE = 11
    VARCHAR = 17
    BLOB = 18
    LIST = 24
    STRUCT = 25
    MAP = 26
    ANY = 34


@cache
def get_function(name: str) -> Any:
    """Return the C function duckdb_`name`."""
    function = getattr(_LIBRARY, f"duckdb_{name}")
    function.restype = ctypes.c_void_p
    return function


def get_address(function: Any) -> int:
    """Return the address of a ctypes function."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def call_api(name: str, *arguments: Any) -> int:
    """Call duckdb_`name`. Integers are passed and returned at the width of a pointer."""
    return get_function(name)(*(ctypes.c_void_p(arg) if isinstance(arg, int) else arg for arg in arguments)) or 0


def create_types(declaration: str) -> list[int]:
    """Return a duckdb_logical_type for each type in a list such as "DOUBLE, STRUCT(n BIGINT, x DOUBLE[])"."""
    tokens = deque(re.findall(r"\w+|\[\]|\)", declaration))
    types = []
    while tokens:
        types.append(_parse_type(tokens))
    return types


def _parse_type(tokens: deque[str]) -> int:
    type_id = TypeId[tokens.popleft()]
    if type_id is TypeId.STRUCT:
        names, fields = [], []
        while (name := tokens.popleft()) != ")":
            names.append(name.encode())
            fields.append(_parse_type(tokens))
        count = len(names)
        handle = call_api(
            "create_struct_type", (ctypes.c_void_p * count)(*fields), (ctypes.c_char_p * count)(*names), count
        )
    elif type_id is TypeId.MAP:
        handle = call_api("create_map_type", _parse_type(tokens), _parse_type(tokens))
        tokens.popleft()
    else:
        handle = call_api("create_logical_type", type_id)
    while tokens and tokens[0] == "[]":
        tokens.popleft()
        handle = call_api("create_list_type", handle)
    return handle
