"""numpy's types by name. ml_dtypes adds bfloat16, fp8 and int4, but takes half a second to import, so it waits."""

import importlib
from types import ModuleType
from typing import Any

import numpy as np


def named(name: str) -> np.dtype[Any]:
    _library(name)
    return np.dtype(name)


def float_limits(name: str) -> Any:
    return _library(name).finfo(name)


def _library(name: str) -> ModuleType:
    return importlib.import_module("ml_dtypes") if name.startswith(("bfloat", "float8", "int4")) else np
