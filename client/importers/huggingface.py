"""A Hugging Face config.json: the linear layers of one pass through the language model."""

from collections.abc import Mapping
from typing import Any

from tiletune.client.importers.collector import MODEL_FORMAT, Collector, Fields
from tiletune.client.importers.model_layers import Layer, Model
from tiletune.client.workload import MRange
from tiletune.kernels.dtypes import DType, parse_dtype
from tiletune.kernels.errors import Refusal

# Quantizers leave these in the checkpoint's type.
_UNQUANTIZED = ("lm_head", "router", "shared_expert_gate")
_TYPE_FIELDS = ("dtype", "b_dtype", "out_dtype", "scale", "accumulate")


def is_config(document: Mapping[Any, Any]) -> bool:
    return any(name in document for name in ("model_type", "text_config", "architectures", "hidden_size"))


def read(document: Mapping[str, Any], found: Collector) -> str:
    """A config describes a checkpoint, not a run, so here the options' types and layout win over the file's."""
    options = found.options
    text = document["text_config"] if isinstance(document.get("text_config"), dict) else document
    if "model_type" not in text:
        raise Refusal("model_type", "the config does not name the model's family, so its layers are not known")
    if "vision_config" in document or "audio_config" in document:
        found.note("only the language model is read; tiletune.record() finds an encoder's matmuls too")
    activation = found.take_option("activation")
    if activation not in (None, "gated_silu"):
        raise Refusal("activation", "a model takes only gated_silu, which goes on its gate and up projections")
    layers = list(Model(text, options.tensor_parallel, options.fused).layers())
    if activation and not (text.get("hidden_act", "silu") == "silu" and any(map(_is_gate_up, layers))):
        raise Refusal("activation", "gated_silu needs --fused, and a model whose gate is a SiLU")
    if options.m is None:
        raise Refusal("m", "a config does not say how many tokens a call has. Give it with --m, such as --m 1..8192")
    types, plain_types = _types({**document, **{name: value for name, value in text.items() if value}}, found)
    trans_b = found.take_option("trans_b")
    for layer in layers:
        fields = {"n": layer.n, "k": layer.k, "bias": layer.bias, "count": layer.calls, "names": [layer.name]}
        fields["trans_b"] = layer.trans_b if trans_b is None or layer.name == "lm_head" else trans_b
        if activation and _is_gate_up(layer):
            fields |= {"n": layer.n // 2, "activation": activation}
        if layer.routed:
            fields["m"] = MRange.parse(f"1..{options.m.largest}")
            found.note(f"an expert's M depends on the routing, so it is taken as 1..{options.m.largest}")
        found.add(1, dict, fields | (plain_types if layer.name in _UNQUANTIZED else types))
    return MODEL_FORMAT


def _is_gate_up(layer: Layer) -> bool:
    return layer.name.endswith("gate_up_proj")


def _types(config: Mapping[str, Any], found: Collector) -> tuple[Fields, Fields]:
    """The type fields of most layers, and of those that are never quantized."""
    given = {name: value for name in _TYPE_FIELDS if (value := found.take_option(name))}
    if "dtype" in given and given["dtype"].bits >= 16:
        return given, given
    try:
        stored = parse_dtype(spelling) if (spelling := config.get("dtype") or config.get("torch_dtype")) else None
    except ValueError as error:
        raise Refusal("dtype", f"the config has an {error}") from None
    quantization = config.get("quantization_config")
    types = (_quantized(quantization) if quantization and "dtype" not in given else {}) | given
    if "dtype" not in types:
        if stored is None:
            raise Refusal("dtype", "the config does not say. Give it with --dtype, such as --dtype bf16")
        return types | {"dtype": stored}, types | {"dtype": stored}
    if stored is None:
        return types, types
    found.note(f"lm_head and any router stay in {stored}, as quantizers leave them")
    integers_out = types["dtype"].default_output == DType.S32 and "scale" not in types
    return ({} if integers_out else {"out_dtype": stored}) | types, {"dtype": stored}


def _quantized(settings: Any) -> Fields:
    match settings:
        case {"quant_method": "fp8"} if not settings.get("weight_block_size"):
            return {"dtype": DType.E4M3, "scale": "tensor"}
        case {"quant_method": "fbgemm_fp8"}:
            return {"dtype": DType.E4M3, "scale": "row_column"}
        case {"quant_method": "compressed-tensors", "config_groups": dict(groups)} if len(groups) == 1:
            match next(iter(groups.values())):
                case {
                    "weights": {"num_bits": 8, "type": "float" | "int" as kind, "strategy": "tensor" | "channel" as w},
                    "input_activations": {"num_bits": 8, "strategy": "tensor" | "token" as x},
                }:
                    scale = "tensor" if w == x == "tensor" else "row_column"
                    return {"dtype": DType.E4M3 if kind == "float" else DType.S8, "scale": scale}
    method = settings.get("quant_method") if isinstance(settings, dict) else settings
    raise Refusal(
        "quantization_config",
        f"this {str(method)[:40]} scheme is unsupported: weights and activations must both have 8 bits, scaled per "
        "tensor or per row. Give --dtype to tune the model's shapes in another type",
    )
