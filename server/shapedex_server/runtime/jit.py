"""Kernel compilation: with the GIL released, cached on disk, and never with Numba's threading layer."""

import hashlib
import logging
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib import resources
from importlib.util import resolve_name
from typing import Any

import numba
import numpy as np
from numba import config, types
from numba.core import cgutils, event
from numba.core.caching import InTreeCacheLocator, UserProvidedCacheLocator, UserWideCacheLocator
from numba.extending import intrinsic, models, register_model

_PACKAGE = "shapedex_server"
_SETTINGS_LOCK = threading.Lock()
# Matches `import …` and `from … import …`, also indented or on several lines. `ast.parse` would slow startup by 60 ms.
_IMPORT_STATEMENT = re.compile(r"^ *(?:from ([\w.]+) )?import (\((?:#.*|[^)])*|(?:\\\n|.)*)", re.MULTILINE)

# Sums may be reassociated, so that they vectorise. Infinities and NaN retain their IEEE semantics.
_FAST_MATH = {"reassoc", "contract", "nsz"}


class _CompilationNotice(event.Listener):
    """At the first cache miss, logs one message, so that the user knows why the call is slow, and runs `callback`."""

    is_logged = False
    callback: Callable[[], None] | None = None

    def on_start(self, compile_event: Any) -> None:
        if not self.is_logged and compile_event.data["dispatcher"].__module__.startswith(_PACKAGE):
            self.is_logged = True
            logging.getLogger("shapedex").warning("Compiling kernels for this processor; later runs use the cache…")
            if self.callback:
                self.callback()

    def on_end(self, compile_event: Any) -> None:
        pass


_NOTICE = _CompilationNotice()
event.register("numba:compile", _NOTICE)


def call_on_first_compilation(callback: Callable[[], None]) -> None:
    """Call `callback` if this process has compiled no kernel so far, and later has to."""
    _NOTICE.callback = callback


@cache
def _read_module(module_name: str) -> tuple[str, set[str]]:
    """Return the source of a module of this package, and each name in this package that it may import as a module.

    Both are empty if `module_name` is not a module.
    """
    *parents, stem = module_name.split(".")[1:] or [""]
    directory = resources.files(_PACKAGE).joinpath(*parents)
    if (path := directory / f"{stem}.py").is_file():
        package = module_name.rpartition(".")[0]
    elif (path := directory / stem / "__init__.py").is_file():
        package = module_name
    else:
        return "", set()
    source, names = path.read_text("utf-8"), set()
    for parent, targets in _IMPORT_STATEMENT.findall(source):
        prefix = f"{resolve_name(parent, package)}." if parent else ""
        names |= {prefix[:-1], *(prefix + target for target in re.findall(r"[\w.]+", targets))}
    return source, {name for name in names if name.startswith(_PACKAGE)}


@cache
def compute_source_digest(module_name: str) -> str:
    """Return the SHA-256 of a module and of every module of this package that it imports, directly or not."""
    module_names = [module_name]
    for name in module_names:
        module_names += sorted(_read_module(name)[1].difference(module_names))
    return hashlib.sha256("".join(_read_module(name)[0] for name in module_names).encode()).hexdigest()


class KernelCacheLocator:
    """A Numba cache locator whose source stamp covers a kernel's imports.

    Numba's own stamp covers only the kernel's file, so a change to an imported function or constant would leave stale
    machine code in use.
    """

    @staticmethod
    def from_function(function: Callable[..., Any], path: str) -> Any:
        """Return a locator for the first writable cache directory, or None if there is none."""
        for locator_class in (UserProvidedCacheLocator, InTreeCacheLocator, UserWideCacheLocator):
            if locator := locator_class.from_function(function, path):
                if function.__module__.startswith(_PACKAGE):
                    locator.get_source_stamp = partial(compute_source_digest, function.__module__)
                return locator
        return None


class _BorrowedArray(types.Array):
    """The type of an array argument of an inline function, which the caller keeps alive."""

    def __init__(self, array: Any) -> None:
        # The name must differ from that of `array`: Numba compares derived types, such as iterators, by name.
        name = f"borrowed {array.name.removeprefix('borrowed ')}"
        super().__init__(array.dtype, array.ndim, array.layout, not array.mutable, name, array.aligned)


@register_model(_BorrowedArray)
class _BorrowedArrayModel(models.StructModel):
    """The memory layout of an array, with `meminfo` as a raw pointer so that Numba emits no reference counting.

    Numba otherwise increments and decrements the count of every array in every argument, atomically, at each call.
    """

    def __init__(self, manager: Any, array_type: Any) -> None:
        extents = types.UniTuple(types.intp, array_type.ndim)
        members = [
            ("meminfo", types.voidptr),
            ("parent", types.pyobject),
            ("nitems", types.intp),
            ("itemsize", types.intp),
            ("data", types.CPointer(array_type.dtype)),
            ("shape", extents),
            ("strides", extents),
        ]
        super().__init__(manager, array_type, members)


def _to_borrowed_type(numba_type: Any) -> Any:
    """Return a type with the same memory layout, in which every array, also inside tuples, is borrowed."""
    if isinstance(numba_type, types.Array):
        return _BorrowedArray(numba_type)
    if isinstance(numba_type, types.BaseTuple):
        tuple_class = getattr(numba_type, "instance_class", None)
        return types.BaseTuple.from_types([_to_borrowed_type(item) for item in numba_type], tuple_class)
    return numba_type


def _widen_type(numba_type: Any) -> Any:
    """Return the type without its literal value, and int64 for any signed integer."""
    numba_type = types.unliteral(numba_type)
    return types.int64 if numba_type in types.signed_domain else numba_type


_jit = partial(numba.njit, nogil=True, error_model="numpy", no_cfunc_wrapper=True)


def _enable_cache(kernel: Any) -> Any:
    # The setting is global, so it is restored for the kernels of the program that embeds shapedex.
    with _SETTINGS_LOCK, suppress(RuntimeError):  # raised where no cache directory is writable
        previous, config.CACHE_LOCATOR_CLASSES = config.CACHE_LOCATOR_CLASSES, f"{__name__}.KernelCacheLocator"
        try:
            kernel.enable_caching()
        finally:
            config.CACHE_LOCATOR_CLASSES = previous
    kernel.compile = partial(_compile_despite_cache_errors, kernel.compile)
    return kernel


def _compile_despite_cache_errors(compile_signature: Callable[[Any], Any], signature: Any) -> Any:
    """Numba registers a compiled overload before it saves it, so if the disk is full, a second call finds it."""
    try:
        return compile_signature(signature)
    except OSError:
        return compile_signature(signature)


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python or other kernels call."""
    return _enable_cache(_jit(function, fastmath=_FAST_MATH))


def compile_strict_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function whose floating-point operations must round exactly as written."""
    return _enable_cache(_jit(function))


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function into each kernel that calls it. Python cannot call it, and its arguments are positional.

    Array arguments are not reference-counted. Integer arguments become int64, because Numba would otherwise compile
    the function again for each integer width and each literal value.
    """
    dispatcher = _jit(function, fastmath=_FAST_MATH, forceinline=True, no_cpython_wrapper=True)

    def type_call(typing_context: Any, *argument_types: Any) -> Any:
        callee, widened = numba.typeof(dispatcher), tuple(map(_widen_type, argument_types))
        signature = typing_context.resolve_function_type(callee, tuple(map(_to_borrowed_type, widened)), {})

        def emit_call(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return context.get_function(callee, signature)(builder, cgutils.unpack_tuple(builder, values[0]))

        return signature.return_type(types.StarArgTuple(widened)), emit_call

    type_call.__name__ = function.__name__
    return intrinsic(type_call)


def to_readonly(array: np.ndarray) -> np.ndarray:
    """Return a C-contiguous, read-only view of `array`, so that a kernel is compiled for one array type only."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
