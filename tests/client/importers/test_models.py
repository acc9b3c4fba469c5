import json

import pytest

from tests.client.importers.reading import listed, read
from tiletune import Refusal

LLAMA = {
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 704,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "num_hidden_layers": 3,
    "vocab_size": 1001,
    "torch_dtype": "bfloat16",
}


def imported(changes=(), **options):
    return read(json.dumps(LLAMA | dict(changes)), **({"m": 16} | options))


def layers(changes=(), **options):
    workload = imported(changes, **options)
    return {"+".join(entry.names): line for entry, line in zip(workload.entries, listed(workload), strict=True)}


def test_grouped_queries_and_call_counts():
    assert layers(m="1..64") == {
        "q_proj+o_proj": "1..64x256x256 bf16>bf16 trans_b *6",
        "k_proj+v_proj": "1..64x64x256 bf16>bf16 trans_b *6",
        "gate_proj+up_proj": "1..64x704x256 bf16>bf16 trans_b *6",
        "down_proj": "1..64x256x704 bf16>bf16 trans_b *3",
        "lm_head": "1..64x1001x256 bf16>bf16 trans_b",
    }


def test_a_server_fuses_and_shards_and_copies_scarce_key_heads():
    assert layers({"head_dim": 48, "model_type": "qwen2"}, fused=True, tensor_parallel=4) == {
        "qkv_proj": "16x192x256 bf16>bf16 bias trans_b *3",
        "o_proj": "16x256x96 bf16>bf16 trans_b *3",
        "gate_up_proj": "16x352x256 bf16>bf16 trans_b *3",
        "down_proj": "16x256x176 bf16>bf16 trans_b *3",
        "lm_head": "16x251x256 bf16>bf16 trans_b",
    }


def test_a_gated_activation_goes_on_gate_up_alone():
    found = layers(fused=True, activation="gated_silu")
    assert found.pop("gate_up_proj") == "16x704x256 bf16>bf16 activation=gated_silu trans_b *3"
    assert not any("activation" in line for line in found.values())


def test_experts_take_any_share_of_the_tokens():
    experts = {"num_experts": 12, "num_experts_per_tok": 4, "moe_intermediate_size": 80, "mlp_only_layers": [0]}
    found = layers({"model_type": "qwen3_moe"} | experts)
    assert found["router"] == "16x12x256 bf16>bf16 trans_b *2"
    assert found["expert.down_proj"] == "1..16x256x80 bf16>bf16 trans_b *8"
    assert found["down_proj"] == "16x256x704 bf16>bf16 trans_b"
    assert "down_proj" not in layers({"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2})


def test_a_nested_text_config_wins():
    config = {"model_type": "llava", "hidden_size": 8, "text_config": LLAMA, "vision_config": {"hidden_size": 32}}
    assert read(json.dumps(config), m=16).entries == imported().entries


def test_gpt2_stores_its_weights_the_other_way():
    config = {"model_type": "gpt2", "n_embd": 64, "n_head": 4, "n_layer": 1, "n_inner": None, "vocab_size": 99}
    sizes = ["8x192x64", "8x64x64", "8x256x64", "8x64x256"]
    expected = [f"{size} f16>f16 bias" for size in sizes] + ["8x99x64 f16>f16 trans_b"]
    assert listed(read(json.dumps(config), m=8, dtype="f16")) == expected


def test_types():
    fp8 = layers({"quantization_config": {"quant_method": "fp8"}})
    assert fp8["down_proj"] == "16x256x704 e4m3>bf16 scale=tensor trans_b *3"
    assert fp8["lm_head"] == "16x1001x256 bf16>bf16 trans_b"
    group = {
        "weights": {"num_bits": 8, "type": "int", "strategy": "channel"},
        "input_activations": {"num_bits": 8, "strategy": "token"},
    }
    int8 = layers({"quantization_config": {"quant_method": "compressed-tensors", "config_groups": {"all": group}}})
    assert int8["down_proj"] == "16x256x704 s8>bf16 scale=row_column trans_b *3"
    chosen = layers({"quantization_config": {"quant_method": "awq"}}, dtype="f16", trans_b=False)
    assert chosen["down_proj"] == "16x256x704 f16>f16 *3"


@pytest.mark.parametrize(
    ("changes", "options", "field"),
    [
        ({"model_type": "deepseek_v3"}, {}, "model_type"),
        ({"hidden_size": None}, {}, "hidden_size"),
        ({"num_attention_heads": 0}, {}, "num_attention_heads"),
        ({"torch_dtype": None}, {}, "dtype"),
        ({"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}, {}, "quantization_config"),
        ({}, {"m": None}, "m"),
        ({}, {"tensor_parallel": 3}, "tensor_parallel"),
        ({}, {"activation": "gated_silu"}, "activation"),
    ],
)
def test_nothing_is_guessed(changes, options, field):
    with pytest.raises(Refusal) as refusal:
        imported(changes, **options)
    assert refusal.value.field == field
