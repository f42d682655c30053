"""Each family of teachers at a small size, with its real chat template and a window that the prompts exceed."""

from tests.teachers import real_template, templated_teacher

WINDOW = {"sliding_window": 8}
ALTERNATING = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
GEMMA = ALTERNATING | {"head_dim": 32, "query_pre_attn_scalar": 20}
LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.5] * 8, "long_factor": [4.0] * 8}
# Written in the format of Granite 3, whose own template TRL lacks.
GRANITE_CHAT = (
    "<|start_of_role|>system<|end_of_role|>Today's Date: {{ strftime_now('%B %d, %Y') }}.<|end_of_text|>\n"
    "{% for turn in messages %}<|start_of_role|>{{ turn.role }}<|end_of_role|>{{ turn.content }}<|end_of_text|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|start_of_role|>assistant<|end_of_role|>{% endif %}"
)
# By model type: the template's name, and the settings that set the family apart.
PACKED = {
    "llama": ("llama3_2", {"attention_bias": True, "mlp_bias": True, "head_dim": 32}),
    "mistral": ("mistral_nemo", WINDOW),
    "qwen2": ("qwen2_5", ALTERNATING | {"use_sliding_window": True}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2}),
    "gemma2": ("gemma", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3_text": ("gemma3", GEMMA),
    "gemma3": ("gemma3", GEMMA),
    "cohere": ("cohere", {"logit_scale": 0.5}),
    "cohere2": ("cohere2", ALTERNATING | {"logit_scale": 0.25}),
    "granite": (
        None,
        {"logits_scaling": 0.5, "embedding_multiplier": 3.0, "residual_multiplier": 0.5, "attention_multiplier": 0.1},
    ),
    "phi3": ("phi3_5", WINDOW | {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 512}),
}
PLAIN = {"lfm2": ("lfm2", {"layer_types": ["conv", "full_attention"]})}


def family_teacher(folder, family, **more):
    template, settings = (PACKED | PLAIN)[family]
    chat = real_template(template) if template else GRANITE_CHAT
    return templated_teacher(folder, "sentencepiece", chat, family=family, **settings | more)
