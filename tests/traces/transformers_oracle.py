"""Has transformers build each model family on the meta device, and prints its configs and counts as JSON lines.

tools/count-with-transformers runs this, and keeps what it prints as the fixture of families_test.cpp.
"""

import json
import re
from pathlib import Path

import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

FAMILIES = Path(__file__).parents[2] / "traces/data/families.json"

# What a class needs before it can be built at all.
NEEDED = {
    "dbrx": {"attn_config": {"rope_theta": 1e4, "kv_n_heads": 4, "clip_qkv": 8}},
    "deepseek_v2": {"num_experts_per_tok": 6},
    "dots1": {"n_routed_experts": 16, "n_shared_experts": 2, "num_experts_per_tok": 4, "first_k_dense_replace": 1},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128, "num_experts": 8, "moe_topk": 2},
    "lfm2_moe": {"num_hidden_layers": 10, "layer_types": ["conv", "conv", "full_attention", "conv", "conv"] * 2},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
    # Its default of two layers 64 wide is nearly all embedding.
    "bloom": {"hidden_size": 1024, "n_layer": 24},
}

# The switches and the ways of listing layers that the classes' defaults do not reach.
VARIANTS = {
    "bamba": [{"attn_layer_indices": [9, 18, 27]}],
    "deepseek_v4": [{"num_hidden_layers": 6, "compress_ratios": [0, 0, 4, 128, 4, 128, 0], "n_routed_experts": 8}],
    "ernie4_5_moe": [{"moe_layer_start_index": 3, "moe_layer_end_index": 20, "moe_layer_interval": 2}],
    "falcon": [{"new_decoder_architecture": True, "num_kv_heads": 8, "hidden_size": 8192, "num_attention_heads": 128}],
    "gemma4_text": [
        {"num_kv_shared_layers": 18, "use_double_wide_mlp": True},
        {
            **{"enable_moe_block": True, "num_experts": 16, "top_k_experts": 2, "moe_intermediate_size": 704},
            **{"attention_k_eq_v": True, "num_global_key_value_heads": 2, "hidden_size_per_layer_input": 0},
        },
    ],
    "glm_moe_dsa": [{"index_topk_freq": 4, "index_skip_topk_offset": 3, "n_routed_experts": 8}],
    "gpt_bigcode": [{"multi_query": False}],
    "granitemoehybrid": [{"num_local_experts": 0, "layer_types": ["mamba", "mamba", "attention", "mamba"] * 8}],
    "jamba": [{"attn_layer_period": 14, "attn_layer_offset": 7, "num_experts": 1, "num_experts_per_tok": 1}],
    "kimi_linear": [
        {
            "num_hidden_layers": 4,
            "linear_attn_config": {"full_attn_layers": [4], "kda_layers": [1, 2, 3], "num_heads": 48, "head_dim": 64},
            "num_experts": 16,
        }
    ],
    "lfm2": [{"full_attn_idxs": [2, 5, 8]}, {"block_auto_adjust_ff_dim": False}],
    "llama4_text": [{"interleave_moe_layer_step": 2, "num_local_experts": 128}],
    "minimax_m3_vl_text": [
        {
            **{"num_hidden_layers": 4, "moe_layer_freq": [0, 1, 1, 1], "num_local_experts": 8},
            "sparse_attention_config": {"sparse_attention_freq": [0, 0, 1, 1], "sparse_num_index_heads": 32},
        }
    ],
    "nemotron_h": [{"hybrid_override_pattern": "MEMEM*EM-", "moe_latent_size": 1024, "n_routed_experts": 64}],
    "qwen3_moe": [{"decoder_sparse_step": 2, "mlp_only_layers": [1, 5]}],
    "qwen3_next": [{"full_attention_interval": 6, "num_experts": 16}],
    "step3p5": [{"num_sliding_attention_heads": 96, "sliding_window": 512, "n_routed_experts": 16}
                | {"layer_types": ["full_attention", "sliding_attention", "sliding_attention"] * 15}],
}  # fmt: skip

# These say nothing of a model's shape.
IDLE_KEYS = re.compile(r"token_id|dropout|pdrop|initializer|_eps|rope_(par|theta|scal)|^output_|label|^_name|summary_")


def build(config):
    with torch.device("meta"):
        for kind in (AutoModelForCausalLM, AutoModel):
            if type(config) in kind._model_mapping:
                return kind.from_config(config)
        module = getattr(transformers.models, type(config).__module__.split(".")[2])
        return getattr(module, type(config).__name__.replace("Config", "Model"))(config)


def parameter_count(config):
    model = build(config)
    count = sum(weights.numel() for weights in model.parameters())
    # The text model of a multimodal family has its output matrix outside it.
    if model.get_output_embeddings() is None and not getattr(config, "tie_word_embeddings", False):
        count += config.vocab_size * config.hidden_size
    return count


def reshaped(family):
    """Keys that move the family's sizes off their defaults, with a vocabulary so small that the layers count."""
    defaults = AutoConfig.for_model(family, **NEEDED.get(family, {})).to_dict()
    widths = [key for key, value in defaults.items() if "intermediate_size" in key and isinstance(value, int)]
    changes = {key: defaults[key] // 4 for key in widths if not family.endswith("mamba")}
    return changes | {"vocab_size": 1024, "pad_token_id": 0, "tie_word_embeddings": False}


def cases_of(family):
    """Each set of keys is read as it is, and again as transformers saves it, with all its defaults filled in."""
    for number, changes in enumerate([{}, reshaped(family), *VARIANTS.get(family, [])]):
        keys = NEEDED.get(family, {}) | changes
        config = AutoConfig.for_model(family, **json.loads(json.dumps(keys)))
        count = parameter_count(config)
        every_key = json.loads(config.to_json_string(False))
        saved = {key: value for key, value in every_key.items() if not IDLE_KEYS.search(key)}
        if number != 1:
            yield {"family": family, "parameters": count, "config": {"model_type": family} | keys}
        if number != 0:
            yield {"family": family, "parameters": count, "config": saved}


def main():
    transformers.logging.set_verbosity_error()
    rows = json.loads(re.sub(r"^\s*//.*", "", FAMILIES.read_text(), flags=re.MULTILINE))
    for family in rows:
        is_refused = "refused" in rows.get(rows[family].get("like"), rows[family])
        if family in transformers.CONFIG_MAPPING and not is_refused:
            if AutoConfig.for_model(family, **NEEDED.get(family, {})).get_text_config().model_type == family:
                for case in cases_of(family):
                    print(json.dumps(case, separators=(",", ":")))


if __name__ == "__main__":
    main()
