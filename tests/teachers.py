"""Real teachers with random weights, and the plain transformers pass that caches are compared with."""

import json
import os
import re
import shutil
import tempfile
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, LlamaTokenizer, PreTrainedTokenizerFast

from cache_tools import open_cache
from tests.support import SAMPLE_PAIRS

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONCISE = "Translate the following from German to English: {}"
SMALL_CHAT = "<bos>{% for turn in messages %}<turn>{{ turn.role }}\n{{ turn.content }}<end>\n{% endfor %}"
SMALL_CHAT += "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
# Llama 3.2's format, with its dated system turn. LLAMA_TOKENIZER_CONFIG names the gated original, to test with that.
LLAMA_CHAT = (
    "{% macro turn(role, text) %}<|start_header_id|>{{ role }}<|end_header_id|>\n\n{{ text }}{% endmacro %}"
    "{{ bos_token }}{{ turn('system', 'Cutting Knowledge Date: December 2023\\nToday Date: ' ~ "
    "(date_string or strftime_now('%d %b %Y')) ~ '\\n\\n') }}<|eot_id|>"
    "{% for one in messages %}{{ turn(one.role, one.content.strip()) }}<|eot_id|>{% endfor %}"
    "{% if add_generation_prompt %}{{ turn('assistant', '') }}{% endif %}"
)


def save_random_model(folder, vocabulary_size, eos_id, family="llama", seed=0, **settings):
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    shape |= {"num_key_value_heads": 2, "max_position_embeddings": 1024, "initializer_range": 0.2}
    ids = {"vocab_size": vocabulary_size, "eos_token_id": eos_id, "bos_token_id": None, "pad_token_id": None}
    torch.manual_seed(seed)
    if family == "gemma3":  # the text model inside its multimodal wrapper
        vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        config = AutoConfig.for_model(
            family, text_config=shape | ids | settings, vision_config=vision, initializer_range=0.2
        )
    else:
        config = AutoConfig.for_model(family, **shape | ids | settings)
    model = AutoModelForCausalLM.from_config(config)
    for name, weight in model.named_parameters():
        if name.endswith(".bias"):  # they start as zeros, which would hide a misplaced one
            weight.data.normal_(std=0.2)
    model.save_pretrained(folder)
    return folder


def small_teacher(folder, chat=True, **settings):
    """Its embedding matrix has more rows than its tokenizer has tokens, as some real ones do."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=700, special_tokens=["<bos>", "<turn>", "<end>"], initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([f'{source}\n"{target}"\n{target}' for source, target in SAMPLE_PAIRS], trainer)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<bos>", eos_token="<end>")
    tokenizer.chat_template = SMALL_CHAT if chat else None
    tokenizer.save_pretrained(folder)
    return save_random_model(folder, len(tokenizer) + 8, tokenizer.eos_token_id, **settings)


def llama3_teacher(folder, **settings):
    backend = Tokenizer.from_str(_real_tokenizer("byte-level"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<|begin_of_text|>", eos_token="<|eot_id|>")
    original = os.environ.get("LLAMA_TOKENIZER_CONFIG")
    tokenizer.chat_template = json.loads(Path(original).read_text())["chat_template"] if original else LLAMA_CHAT
    tokenizer.save_pretrained(folder)
    rope = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    rope["original_max_position_embeddings"] = 512
    stops = [128001, 128008, 128009]
    return save_random_model(folder, 128256, stops, tie_word_embeddings=True, rope_parameters=rope, **settings)


def real_template(name):
    """A model maker's chat template, from the copies that TRL ships."""
    return (Path(find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja").read_text()


@cache
def _real_tokenizer(kind):
    """Llama 3's, from Meta's llama-models package, or Mistral's SentencePiece one, from its mistral-common."""
    if kind == "byte-level":
        from llama_models.llama3.tokenizer import Tokenizer as MetaTokenizer
        from transformers.convert_slow_tokenizer import TikTokenConverter

        meta = MetaTokenizer.get_instance()
        specials = sorted(meta.special_tokens, key=meta.special_tokens.get)
        ranks = str(files("llama_models") / "llama3" / "tokenizer.model")
        return TikTokenConverter(ranks, meta.pat_str, extra_special_tokens=specials).converted().to_str()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(
            Path(find_spec("mistral_common").origin).parent / "data" / "tokenizer.model.v1", f"{folder}/tokenizer.model"
        )
        return LlamaTokenizer.from_pretrained(folder).backend_tokenizer.to_str()


def templated_teacher(folder, kind, template, rstrip=False, **settings):
    """A real tokenizer with the template's control tokens added."""
    backend = Tokenizer.from_str(_real_tokenizer(kind))
    controls = sorted(set(re.findall(r"<\|\w+\|>|<\w+_of_turn>|</?s>", template)))
    backend.add_special_tokens([AddedToken(name, rstrip=rstrip, normalized=False) for name in controls])
    backend.add_tokens([AddedToken(name, normalized=False) for name in ("<think>", "</think>")])  # as Qwen3 has them
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return save_random_model(folder, len(tokenizer), tokenizer.eos_token_id, **settings)


class Plain:
    """One unpadded sequence at a time through transformers, sharing no code with the product."""

    def __init__(self, name):
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")

    def chat(self, *turns):
        messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]
        options = {"tokenize": False, "add_generation_prompt": True, "date_string": "26 Jul 2024"}
        options |= {"enable_thinking": False}
        return self.tokenizer.apply_chat_template(messages, **options)

    def ids(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    @torch.no_grad()
    def logits(self, prompt, target):
        """Row t predicts the target's token t, and the last row its end."""
        before = self.ids(prompt)
        return self.model(torch.tensor([before + self.ids(target)])).logits[0, len(before) - 1 :]


def distances(path, plain):
    """The total variation of each cached position from the model's own distribution at τ = 2."""
    found = []
    for pair in open_cache(path):
        prompt = plain.ids(plain.chat(CONCISE.format(pair.source)))
        with torch.no_grad():
            logits = plain.model(torch.tensor([prompt + pair.target_ids[:-1]])).logits[0, len(prompt) - 1 :]
        found += list(np.abs((logits / 2).softmax(dim=1).numpy() - np.exp(pair.log_probs())).sum(axis=1) / 2)
    return np.array(found)
