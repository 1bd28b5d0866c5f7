"""Registers native kernels in every DuckDB database that the process opens, as a static extension.

A function starts with Python callbacks. The first that DuckDB calls loads the compiled code and replaces them all,
so Numba is imported only by queries that need it, and later calls never take the GIL.
"""

import ctypes
import importlib
import threading
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int32, c_uint32, c_void_p
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from itertools import repeat
from typing import Any

from bayesql.udfs.core.c_api import call_api, create_types, get_address

STATE_BYTES = 16  # the address and the length of the state's values
ADDRESS_TABLE_LENGTH = 4

_load_lock = threading.Lock()
_permanent: list[object] = []  # DuckDB holds pointers to these until the process ends


class Role(Enum):
    """What a native function does with its kernel."""

    SCALAR = auto()
    AGGREGATE = auto()
    STATE = auto()  # an aggregate that returns the state as a BLOB
    MERGE = auto()  # an aggregate of such BLOBs


@dataclass(frozen=True)
class Declaration:
    """A native function: its SQL name and types, and the dotted path of its kernel under bayesql.udfs."""

    name: str
    role: Role
    parameters: str
    returns: str
    path: str


class _NativeFunction:
    """A duckdb_scalar_function or duckdb_aggregate_function, which every database shares."""

    def __init__(self, declaration: Declaration) -> None:
        self._declaration = declaration
        self._kind = "scalar_function" if declaration.role is Role.SCALAR else "aggregate_function"
        self._handle = call_api(f"create_{self._kind}")
        self._kernel_addresses = (c_void_p * ADDRESS_TABLE_LENGTH)()
        self._compiled: dict[str, int] = {}
        self._configure("set_name", declaration.name.encode())
        for parameter in create_types(declaration.parameters):
            self._configure("add_parameter", parameter)
        self._configure("set_return_type", *create_types(declaration.returns))
        self._configure("set_special_handling")
        self._configure("set_extra_info", self._kernel_addresses, None)
        arities = {"call": 3} if declaration.role is Role.SCALAR else {"update": 3, "merge": 4, "finalize": 5}
        stubs = {stage: self._create_stub(stage, arity) for stage, arity in arities.items()}
        self._set_callbacks(stubs | {"initialize": _INITIALIZE, "destroy": _create_callback(self._destroy_states, 2)})

    def register(self, connection: int) -> None:
        call_api(f"register_{self._kind}", connection, self._handle)

    def _configure(self, action: str, *arguments: Any) -> None:
        call_api(f"{self._kind}_{action}", self._handle, *arguments)

    def _set_callbacks(self, callbacks: dict[str, int]) -> None:
        if self._declaration.role is Role.SCALAR:
            self._configure("set_function", callbacks["call"])
            return
        self._configure("set_destructor", callbacks["destroy"])
        stages = ("initialize", "update", "merge", "finalize")
        self._configure("set_functions", _GET_STATE_SIZE, *(callbacks[stage] for stage in stages))

    def _create_stub(self, stage: str, arity: int) -> int:
        def load_and_forward(info: int, *arguments: int) -> None:
            try:
                self._load()
                self._forward(stage, info, *arguments)
            except BaseException as error:  # ctypes would print it and carry on
                call_api(f"{self._kind}_set_error", info, (str(error) or type(error).__name__).encode())

        return _create_callback(load_and_forward, arity)

    def _destroy_states(self, states: int, count: int) -> None:
        if self._compiled:  # otherwise no state has allocated memory
            self._forward("destroy", states, count)

    def _forward(self, stage: str, *arguments: int) -> None:
        CFUNCTYPE(None, *[c_void_p] * len(arguments))(self._compiled[stage])(*arguments)

    def _load(self) -> None:
        with _load_lock:
            if not self._compiled:
                binding = importlib.import_module("bayesql.udfs.core.callbacks")
                self._compiled = binding.load_callbacks(self._declaration, self._kernel_addresses)
                self._set_callbacks(self._compiled)


def _create_callback(function: Callable[..., Any], arity: int, returns: Any = None) -> int:
    callback = CFUNCTYPE(returns, *[c_void_p] * arity)(function)
    _permanent.append(callback)
    return get_address(callback)


# A built-in callable runs no bytecode, so a pending KeyboardInterrupt cannot make it return a wrong size.
_GET_STATE_SIZE = _create_callback(partial(next, repeat(STATE_BYTES)), 1, ctypes.c_uint64)
_INITIALIZE = _create_callback(lambda _, state: ctypes.memset(state, 0, STATE_BYTES), 2)


class _ExtensionDescriptor(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32),
        ("set_error", c_void_p),
        ("internal", c_void_p),
        ("name", c_char_p),
        ("extension_version", c_char_p),
        ("api_version", c_char_p),
        ("entry_cpp", c_void_p),
        ("entry_capi_v1", c_void_p),
    )


class _ExtensionAccess(ctypes.Structure):
    _fields_ = (("set_error", c_void_p), ("get_database", CFUNCTYPE(POINTER(c_void_p), c_void_p)))


def register_extension(name: str, declarations: list[Declaration]) -> None:
    """Give the declared functions, as the extension `name`, to each database that is opened from now on."""
    functions = [_NativeFunction(declaration) for declaration in declarations]

    def register_functions(info: int, access: int) -> bool:
        connection = c_void_p()
        try:
            call_api("connect", _ExtensionAccess.from_address(access).get_database(info)[0], ctypes.byref(connection))
            for function in functions:
                function.register(connection.value or 0)
        finally:
            call_api("disconnect", ctypes.byref(connection))  # an open connection would keep the file locked
        return True

    def describe_extension(address: int) -> int:
        descriptor = _ExtensionDescriptor.from_address(address)
        descriptor.version = 1
        descriptor.name = encoded_name
        descriptor.extension_version = b"v1"
        descriptor.api_version = b"v1.2.0"
        descriptor.entry_capi_v1 = entry_point
        return 0

    encoded_name = name.encode()
    entry_point = _create_callback(register_functions, 2, c_bool)
    call_api("register_static_extension", _create_callback(describe_extension, 1, c_int32))
