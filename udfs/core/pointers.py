"""Addresses in compiled code. Only the binding imports this module: kernels see arrays."""

import ctypes
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

from bayesql.udfs.core.c_api import get_address, get_function
from bayesql.udfs.core.jit import Definition, declare_intrinsic

ADDRESS = types.int64


def declare_api(name: str, arity: int, returns: Any = ADDRESS) -> Any:
    """Return duckdb_`name` for compiled code to call. Machine code that refers to it by symbol can be cached."""
    llvmlite.binding.add_symbol(f"duckdb_{name}", get_address(get_function(name)))
    return types.ExternalFunction(f"duckdb_{name}", returns(*[ADDRESS] * arity))


def declare_counter(symbol: str, counter: ctypes.c_int64) -> Any:
    """Return a function with which compiled code adds to `counter` atomically, and gets its previous value."""
    llvmlite.binding.add_symbol(symbol, ctypes.addressof(counter))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        variable = builder.module.globals.get(symbol) or ir.GlobalVariable(builder.module, ir.IntType(64), symbol)
        return builder.atomic_rmw("add", variable, arguments[0], "monotonic")

    return intrinsic(lambda typing_context, increment: (types.int64(types.int64), generate))


@declare_intrinsic
def view_memory(typing_context: Any, address: Any, length: Any, dtype: Any) -> Definition[NDArray[Any]]:
    """Return the `length` elements of type `dtype` at `address` as an array that does not own them."""
    array_type = types.Array(dtype.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(array_type)(context, builder)
        item_size = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(dtype.dtype)))
        data = builder.inttoptr(arguments[0], array.data.type)
        populate_array(array, data, [arguments[1]], [item_size], item_size, None)
        return array._getvalue()

    return array_type(ADDRESS, types.intp, dtype), generate


@declare_intrinsic
def store_on_stack(typing_context: Any, value: Any) -> Definition[int]:
    """Return the address of a copy of `value`, valid until the calling function returns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        slot = cgutils.alloca_once_value(builder, arguments[0])
        return builder.ptrtoint(slot, arguments[0].type)

    return ADDRESS(ADDRESS), generate


@declare_intrinsic
def call_kernel(typing_context: Any, address: Any, arguments: Any, set_error: Any, info: Any) -> Definition[bool]:
    """Call the compiled function at `address` with the tuple `arguments`, and return whether it succeeded.

    If it raises, the exception's message goes to set_error(info, message), which fails the query.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention = context.call_conv
        function_type = convention.get_function_type(types.none, arguments.types)
        function = builder.inttoptr(values[0], function_type.as_pointer())
        unpacked = cgutils.unpack_tuple(builder, values[1])
        status, _ = convention.call_function(builder, function, types.none, arguments.types, unpacked)
        with builder.if_then(status.is_error, likely=False):
            python = context.get_python_api(builder)
            gil = python.gil_ensure()
            convention.raise_error(builder, python, status)
            error = builder.call(
                python._get_function(ir.FunctionType(python.pyobj, []), "PyErr_GetRaisedException"), []
            )
            message = python.object_str(error)
            text = builder.ptrtoint(python.string_as_string(message), values[3].type)
            setter_type = ir.FunctionType(ir.VoidType(), [text.type, text.type])
            builder.call(python._get_function(setter_type, set_error.symbol), [values[3], text])
            python.decref(message)
            python.decref(error)
            python.gil_release(gil)
        return builder.not_(status.is_error)

    return types.boolean(ADDRESS, arguments, set_error, ADDRESS), generate
