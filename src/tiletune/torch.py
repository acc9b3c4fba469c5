"""Runs a PyTorch model's Linear layers on tuned kernels."""

import os
from typing import Any, TypeVar

import torch

from tiletune.client.bundle import load
from tiletune.client.calling import Kernels
from tiletune.client.frameworks import Miss
from tiletune.client.tensors import TRACED
from tiletune.kernels.errors import Refusal

__all__ = ["Linear", "patch", "unpatch"]

Model = TypeVar("Model", bound=torch.nn.Module)


class Linear(torch.nn.Linear):  # type: ignore[misc]
    """A Linear layer whose forward product runs on `kernels`. Its backward products stay PyTorch's."""

    kernels: Kernels

    def forward(self, input: Any) -> Any:
        weight, bias = self.weight, self.bias
        if input.is_nested or type(weight) not in TRACED:  # a quantised weight may implement nothing but this
            if not torch.compiler.is_compiling():
                self.kernels.count_miss("any shape", Miss("a", "is nested, or meets a weight of a tensor subclass"))
            return torch.nn.functional.linear(input, weight, bias)
        if torch._C._is_any_autocast_enabled():
            input, weight, bias = map(_autocast, (input, weight, bias))
        return self.kernels.matmul(input, weight.T, bias=bias, out_dtype=input.dtype)


def _autocast(tensor: Any) -> Any:
    """What autocast does to the arguments of a Linear layer."""
    if tensor is None or tensor.is_meta or not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor
    device = tensor.device.type
    return tensor.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else tensor


def patch(model: Model, bundle: str | os.PathLike[str] | Kernels, strict: bool | None = None) -> Model:
    """Changes every `torch.nn.Linear` of the model in place, and returns the model.

    Parameters, hooks and the state dict stay as they are. Subclasses of Linear are left alone, since they may compute
    something else. `strict` is for a folder; `Kernels` have their own.
    """
    layers = [module for module in model.modules() if type(module) in (torch.nn.Linear, Linear)]
    if not layers:
        raise Refusal("model", "has no torch.nn.Linear layer to patch")
    if not isinstance(bundle, Kernels):
        kernels = load(bundle, strict=bool(strict))
    elif strict in (None, bundle.strict):
        kernels = bundle
    else:
        raise Refusal("strict", f"is {strict}, but these kernels were loaded with strict={bundle.strict}")
    for weight in {layer.weight.device: layer.weight for layer in layers}.values():
        kernels.prepare(weight)
    for layer in layers:
        layer.__class__, layer.kernels = Linear, kernels
    return model


def unpatch(model: Model) -> Model:
    for layer in model.modules():
        if type(layer) is Linear:
            layer.__class__ = torch.nn.Linear
            del layer.kernels
    return model
