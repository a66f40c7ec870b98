"""A strict ``cupy`` on NumPy, so that the CuPy backend's own code runs without a GPU.

``pytest --libraries=stand-in`` takes the portable primitives, and ``stand-in-triton`` the kernels in
Triton's interpreter. Both need a process of their own. The real ``array_api_compat.cupy`` sits on top.

As in CuPy 14: arrays never mix with the host's, one element is a 0-d view and never a scalar, an array is
no Python index, a device has no hash, and only the functions and keywords below exist.
"""

import collections
import contextlib
import functools
import importlib.machinery
import operator
import sys
import types
from unittest import mock

import numpy as np
import pytest

COUNTS = collections.Counter()
"""How often the host would have had to "wait" for the device, and to "launch" work on it."""

_VIEWS = "broadcast_arrays broadcast_to expand_dims flip moveaxis reshape swapaxes transpose diagonal"
_WAITS = "argsort nonzero sort unique"  # Thrust's sorts end by synchronising their stream.
_LAUNCHES = """abs all any arange argmax argmin ascontiguousarray concatenate conj count_nonzero cumsum eye
    full full_like isfinite isnan log log1p max maximum mean min minimum ones ones_like power repeat roll
    round searchsorted sqrt stack std sum take tile var where zeros zeros_like arccos arccosh arcsin arcsinh
    arctan arctan2 arctanh left_shift right_shift invert"""
_ON_HOST = """bool bool_ int8 int16 int32 int64 intp uint8 uint16 uint32 uint64 float16 float32 float64
    complex64 complex128 dtype finfo iinfo inf nan isdtype issubdtype broadcast_shapes"""
_KEYWORDS = """axis dtype keepdims kind side ddof stop step shape full_matrices mode M k ord offset
    axis1 axis2"""
_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift"


class Device:
    id, compute_capability, mem_info = 0, "90", (2**32, 2**32)
    attributes = types.MappingProxyType({"MultiProcessorCount": 1})

    def __init__(self, device=None): ...
    def __exit__(self, *error): ...
    def synchronize(self): ...

    def __enter__(self):
        return self

    def __eq__(self, other):
        return isinstance(other, Device)


class Stream(contextlib.AbstractContextManager):
    def __init__(self, non_blocking=False): ...
    def __exit__(self, *error): ...
    def synchronize(self): ...


def _inside(value):
    if isinstance(value, np.ndarray):
        raise TypeError("A NumPy array was mixed with device arrays.")
    if isinstance(value, list | tuple):
        return [*map(_inside, value)] if isinstance(value, list) else tuple(map(_inside, value))
    return value.values if isinstance(value, ndarray) else value


def _outside(value):
    if isinstance(value, list | tuple):
        return tuple(map(_outside, value))
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic | int) else value


def _on_device(function, *costs, takes_array=False):
    def call(*arguments, **options):
        if unknown := set(options) - set(_KEYWORDS.split()):
            raise TypeError(f"CuPy's {function.__name__} may not take {unknown}.")
        if takes_array and not isinstance(arguments[0], ndarray):
            raise TypeError(f"CuPy's {function.__name__} needs a device array first.")
        COUNTS.update(costs)
        with np.errstate(all="ignore"):
            return _outside(function(*_inside(arguments), **options))

    return call


def _on_host(function):
    def call(self, *arguments):
        COUNTS["wait"] += 1
        return function(self.values, *arguments)

    return call


def _key(key):
    parts = _inside(key if isinstance(key, tuple) else (key,))
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    COUNTS.update(["launch"] * bool(arrays) + ["wait" for array in arrays if array.dtype == bool])
    return parts if arrays or any(part is ... for part in parts) else (*parts, ...), bool(arrays)


class ndarray:
    __array_ufunc__ = None
    __hash__ = None
    device = Device()

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __len__(self):
        return len(self.values)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key):
        return ndarray(np.asarray(self.values[_key(key)[0]]))

    def __setitem__(self, key, values):
        key, scatters = _key(key)
        COUNTS["launch"] += not scatters
        self.values[key] = np.broadcast_to(_inside(values), np.shape(self.values[key]))

    def astype(self, dtype, copy=True):
        COUNTS["launch"] += copy or dtype != self.dtype
        with np.errstate(all="ignore"):
            return ndarray(self.values.astype(dtype, copy=copy))

    @property
    def data(self):
        return types.SimpleNamespace(ptr=self.values.ctypes.data, device_id=0)


def _add_methods():
    def swapped(function):
        return lambda a, b: function(b, a)

    methods = {name: property(operator.attrgetter(f"values.{name}")) for name in ("shape", "dtype", "flags")}
    for name in ("ndim", "size", "itemsize", "nbytes"):
        methods[name] = property(operator.attrgetter(f"values.{name}"))
    for name in ("T", "mT"):
        methods[name] = property(_on_device(operator.attrgetter(name)))
    for name in f"{_BINARY} matmul eq ne lt le gt ge neg abs invert".split():
        methods[f"__{name}__"] = _on_device(getattr(operator, f"__{name}__"), "launch")
    for name in _BINARY.split():
        methods[f"__r{name}__"] = _on_device(swapped(getattr(operator, f"__{name}__")), "launch")
        methods[f"__i{name}__"] = _on_device(getattr(operator, f"__i{name}__"), "launch")
    for name in ("copy", "sum", "min", "max", "any", "all"):
        methods[name] = _on_device(getattr(np.ndarray, name), "launch")
    for name in ("__bool__", "__int__", "__float__", "__format__", "__repr__", "item", "tolist"):
        methods[name] = _on_host(getattr(np.ndarray, name))
    for name, method in (methods | {"get": _on_host(np.ndarray.copy)}).items():
        setattr(ndarray, name, method)


def _asarray(values, dtype=None):
    if isinstance(values, ndarray):
        return values if dtype in (None, values.dtype) else values.astype(dtype)
    COUNTS["launch"] += 1
    array = np.array(values, dtype)
    if array.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {array.dtype}")
    return ndarray(array)


def _empty(shape, dtype=float):
    """Filled with what spoils any result that reads it."""
    return ndarray(np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 113, dtype))


def _module(name, **members):
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(members, __spec__=importlib.machinery.ModuleSpec(name, None))
    return module


@functools.cache
def _install():
    """Returns the backend's own choice of primitives, before any test replaces it."""
    if "array_api_compat.cupy" in sys.modules:
        pytest.fail("CuPy is already in use. Run --libraries=stand-in by itself.")
    _add_methods()
    needs_array = "all any argmax argmin argsort max min nonzero repeat reshape searchsorted sum take where"
    members = {name: getattr(np, name) for name in _ON_HOST.split()}
    for names, costs in ((_VIEWS, ()), (_LAUNCHES, ("launch",)), (_WAITS, ("launch", "wait"))):
        for name in names.split():
            members[name] = _on_device(getattr(np, name), *costs, takes_array=name in needs_array.split())
    solvers = ("eigh", "eigvalsh", "inv", "lstsq", "norm", "qr", "slogdet", "svd")
    runtime = types.SimpleNamespace(
        getDevice=lambda: 0, setDevice=lambda _: None, getDeviceProperties=lambda _: {"name": b"a stand-in"}
    )
    pool = types.SimpleNamespace(free_bytes=lambda: 0, used_bytes=lambda: 0, get_limit=lambda: 0)
    _module("cupy.cuda.device", Device=Device)
    _module(
        "cupy",
        **members,
        __version__="14",
        ndarray=ndarray,
        asarray=_asarray,
        array=lambda values, dtype=None, copy=True: _asarray(values, dtype).copy(),
        empty=_empty,
        result_type=lambda *kinds: np.result_type(*_inside(kinds)),
        is_available=lambda: True,
        get_default_memory_pool=lambda: pool,
        cuda=_module("cupy.cuda", Device=Device, Stream=Stream, runtime=runtime),
        fft=_module("cupy.fft"),
        linalg=_module(
            "cupy.linalg",
            **{name: _on_device(getattr(np.linalg, name), "launch", "wait") for name in solvers},
        ),
    )
    return importlib.import_module("xpcluster_cupy.choice").backend_on


@contextlib.contextmanager
def active(kernels):
    """Make ``cupy`` the stand-in, with or without the Triton kernels."""
    real_choice = _install()
    from xpcluster_cupy import choice, plain

    if not kernels:
        make = functools.partial(plain.CupyBackend, choice.xp, Device(), obstacle="not asked for")
        with mock.patch.object(choice, "backend_on", return_value=make):
            yield
        return
    from support import triton_interpreter

    triton_interpreter.start()
    from xpcluster_cupy import compiled

    def counted(self, kernel, *arguments, run=compiled.TritonBackend.run_kernel):
        COUNTS["launch"] += 1
        run(self, kernel, *arguments)
        triton_interpreter.log_launch(kernel.__name__)

    with (
        mock.patch.object(choice, "backend_on", real_choice),
        mock.patch.object(compiled.driver, "CudaUtils"),  # It would load the driver's library.
        mock.patch.object(compiled.TritonBackend, "run_kernel", counted),
    ):
        yield
