"""Calls between compiled functions that do not copy the callee into the caller.

Numba optimizes a callee again within each of its callers, at every level. For a large kernel that doubles the time
to compile it.
"""

from collections.abc import Callable
from typing import Any, cast

import llvmlite.binding
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def link_separately[Function: Callable[..., Any]](*argument_types: Any) -> Callable[[Function], Function]:
    """Return a decorator that compiles or loads a @jit() function now, for compiled code to call but not inline."""

    def declare_function(kernel: Function) -> Function:
        dispatcher: Any = kernel
        dispatcher.compile(argument_types)
        compiled = dispatcher.overloads[argument_types]
        return_type = compiled.signature.return_type
        symbol = f"{dispatcher.py_func.__module__}.{dispatcher.py_func.__qualname__}"
        llvmlite.binding.add_symbol(symbol, compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            convention = context.call_conv
            function_type = convention.get_function_type(return_type, argument_types)
            function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
            arguments = cgutils.unpack_tuple(builder, values[0])
            status, result = convention.call_function(builder, function, return_type, argument_types, arguments)
            with builder.if_then(status.is_error, likely=False):
                convention.return_status_propagate(builder, status)
            return result

        parameters = types.StarArgTuple.from_types(argument_types)
        return cast(Function, intrinsic(lambda typing_context, *arguments: (return_type(parameters), generate)))

    return declare_function
