"""The linear layers of the model families that we know, as the `transformers` package builds them."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tiletune.client.importers.operands import flag, whole
from tiletune.kernels.errors import Refusal
from tiletune.kernels.formula import cdiv

MAX_LAYERS = 10_000


class Layer(NamedTuple):
    name: str
    n: int
    k: int
    calls: int
    bias: bool = False
    trans_b: bool = True
    routed: bool = False


class Family(NamedTuple):
    """A bias is fixed, or is the name of the setting that decides it."""

    qkv_bias: str | bool = "attention_bias"
    o_bias: str | bool = "attention_bias"
    mlp_bias: str | bool = False
    gated: bool = True
    fused: bool = False
    experts: bool = False
    defaults: Mapping[str, Any] = {}


_LLAMA, _MISTRAL, _QWEN2 = Family(mlp_bias="mlp_bias"), Family(False, False), Family(True, False)
# Gemma 3's published configs leave out whatever equals the default.
_GEMMA3 = {"head_dim": 256, "num_attention_heads": 8, "num_key_value_heads": 4, "vocab_size": 262208}
FAMILIES = {
    **dict.fromkeys(("llama", "granite", "smollm3"), _LLAMA),
    **dict.fromkeys(("qwen2", "qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text"), _QWEN2),
    **dict.fromkeys(("qwen3", "qwen3_vl_text", "olmo", "olmo2", "cohere"), Family()),
    **dict.fromkeys(("qwen3_moe", "qwen3_vl_moe_text", "olmoe"), Family(experts=True)),
    **dict.fromkeys(("gemma", "gemma2"), Family(defaults={"head_dim": 256})),
    "gemma3_text": Family(defaults=_GEMMA3),
    "mistral": _MISTRAL,
    "mixtral": _MISTRAL._replace(experts=True),
    "phi3": _MISTRAL._replace(fused=True),
    "qwen2_moe": Family("qkv_bias", False, experts=True, defaults={"qkv_bias": True}),
    "starcoder2": Family("use_bias", "use_bias", "use_bias", gated=False, defaults={"use_bias": True}),
    "gpt_neox": Family(mlp_bias=True, gated=False, fused=True, defaults={"attention_bias": True}),
    "gpt2": Family(True, True, True, gated=False, fused=True),
}
_GPT2_SETTINGS = {
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_layer": "num_hidden_layers",
    "n_inner": "intermediate_size",
}
_OWN_NAMES = {
    "gpt2": {"qkv_proj": "attn.c_attn", "o_proj": "attn.c_proj", "up_proj": "mlp.c_fc", "down_proj": "mlp.c_proj"},
    "gpt_neox": {
        "qkv_proj": "query_key_value",
        "o_proj": "dense",
        "up_proj": "dense_h_to_4h",
        "down_proj": "dense_4h_to_h",
    },
    "starcoder2": {"up_proj": "c_fc", "down_proj": "c_proj"},
}


class Model:
    """One GPU's share of a model that is split over `shards`."""

    def __init__(self, config: Mapping[str, Any], shards: int, fused: bool) -> None:
        self._kind = str(config.get("model_type"))
        if self._kind not in FAMILIES:
            advice = f"Record a run with tiletune.record() instead. The known ones are: {', '.join(sorted(FAMILIES))}"
            raise Refusal("model_type", f"the layers of the family {self._kind[:40]!r} are not known. {advice}")
        self._family = FAMILIES[self._kind]
        renamed = _GPT2_SETTINGS if self._kind == "gpt2" else {}
        given = {renamed.get(name, name): value for name, value in config.items() if value is not None}
        self._config = {**self._family.defaults, **given}
        self._shards = shards
        self._fused = fused or self._family.fused
        self._hidden = self._size("hidden_size")
        self._depth = self._size("num_hidden_layers")
        if self._depth > MAX_LAYERS:
            raise Refusal("num_hidden_layers", f"the limit is {MAX_LAYERS}")

    def layers(self) -> Iterator[Layer]:
        sparse = self._sparse_layers()
        blocks = list(self._attention())
        if sparse < self._depth:
            default = 4 * self._hidden if self._kind == "gpt2" else None
            blocks += self._mlp("", "intermediate_size", self._depth - sparse, default)
        if sparse:
            blocks += self._experts(sparse)
        names = _OWN_NAMES.get(self._kind, {})
        for layer in blocks:
            # GPT-2's Conv1D stores its weight [k,n].
            yield layer._replace(name=names.get(layer.name, layer.name), trans_b=self._kind != "gpt2")
        yield Layer("lm_head", cdiv(self._size("vocab_size"), self._shards), self._hidden, 1)

    def _attention(self) -> Iterator[Layer]:
        heads = self._size("num_attention_heads")
        kv_heads = self._size("num_key_value_heads", heads)
        width = self._size("head_dim", self._hidden // heads)
        q = self._share("num_attention_heads", heads) * width
        # With fewer key heads than GPUs, each GPU holds a copy of one.
        kv = width if self._shards % kv_heads == 0 else self._share("num_key_value_heads", kv_heads) * width
        for name, n in ({"qkv": q + 2 * kv} if self._fused else {"q": q, "k": kv, "v": kv}).items():
            yield Layer(f"{name}_proj", n, self._hidden, self._depth, self._bias(self._family.qkv_bias))
        yield Layer("o_proj", self._hidden, q, self._depth, self._bias(self._family.o_bias))

    def _mlp(self, prefix: str, setting: str, count: int, default: int | None = None) -> Iterator[Layer]:
        width, bias = self._share(setting, self._size(setting, default)), self._bias(self._family.mlp_bias)
        inputs = {"gate_up": 2 * width} if self._fused else {"gate": width, "up": width}
        for name, n in (inputs if self._family.gated else {"up": width}).items():
            yield Layer(f"{prefix}{name}_proj", n, self._hidden, count, bias)
        yield Layer(f"{prefix}down_proj", self._hidden, width, count, bias)

    def _experts(self, count: int) -> Iterator[Layer]:
        experts = self._size("num_local_experts" if "num_local_experts" in self._config else "num_experts")
        yield Layer("router", experts, self._hidden, count)
        setting = "moe_intermediate_size" if "moe_intermediate_size" in self._config else "intermediate_size"
        for layer in self._mlp("expert.", setting, count * self._size("num_experts_per_tok")):
            yield layer._replace(routed=True)
        if self._kind == "qwen2_moe":
            yield from self._mlp("shared_expert.", "shared_expert_intermediate_size", count)
            yield Layer("shared_expert_gate", 1, self._hidden, count)

    def _sparse_layers(self) -> int:
        if not self._family.experts:
            return 0
        step, dense = self._size("decoder_sparse_step", 1), self._config.get("mlp_only_layers", [])
        if not isinstance(dense, list):
            raise Refusal("mlp_only_layers", "must be a list of layer numbers")
        return len(set(range(step - 1, self._depth, step)) - {whole("mlp_only_layers", layer) for layer in dense})

    def _size(self, name: str, default: int | None = None) -> int:
        if (value := self._config.get(name, default)) is None:
            raise Refusal(name, f"the config does not give it, and a {self._kind} model needs it")
        if (size := whole(name, value)) < 1:
            raise Refusal(name, f"must be at least 1, not {size}")
        return size

    def _share(self, name: str, size: int) -> int:
        if size % self._shards:
            raise Refusal("tensor_parallel", f"{self._shards} does not divide {name}, which is {size}")
        return size // self._shards

    def _bias(self, rule: str | bool) -> bool:
        return rule if isinstance(rule, bool) else flag(rule, self._config.get(rule, False))
