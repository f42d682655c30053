"""The network as a CTranslate2 model, which does all of the decoding."""

from pathlib import Path
from typing import Any

import torch
from ctranslate2.specs import Activation, TransformerSpec
from torch import Tensor, nn

from cache_tools.arrays import Array
from trainer.models.transformer import Stack, Transformer


def write_ctranslate2(
    model: Transformer, folder: Path, source_tokens: list[str], target_tokens: list[str], **config: Any
) -> None:
    shape = model.shape
    assert model.encoder
    spec = TransformerSpec.from_config(
        (shape.encoder_layers, shape.decoder_layers),
        shape.heads,
        pre_norm=True,
        activation=Activation.GELU if shape.activation == "gelu" else Activation.RELU,
        layernorm_embedding=shape.is_mbart,
    )
    _fill_stack(spec.encoder, model.encoder)
    _fill_stack(spec.decoder, model.decoder)
    spec.encoder.embeddings[0].weight = _array(model.encoder_embedding.weight)
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = _array(model.target_embedding.weight)
    if model.output_bias is not None:
        spec.decoder.projection.bias = _array(model.output_bias)
    spec.register_source_vocabulary(source_tokens)
    spec.register_target_vocabulary(target_tokens)
    spec.config.layer_norm_epsilon = model.encoder.layer_norm.eps
    for key, value in config.items():
        setattr(spec.config, key, value)
    spec.validate()
    spec.optimize()  # stores tied weights once
    spec.save(str(folder))


def _fill_stack(spec: Any, stack: Stack) -> None:
    spec.scale_embeddings = stack.shape.scale_embeddings
    spec.position_encodings.encodings = _array(stack.position_table)
    _fill_norm(spec.layer_norm, stack.layer_norm)
    if stack.shape.is_mbart:
        _fill_norm(spec.layernorm_embedding, stack.layernorm_embedding)
    layer: Any
    for layer_spec, layer in zip(spec.layer, stack.layers, strict=True):
        own = layer.self_attn
        _fill_norm(layer_spec.self_attention.layer_norm, layer.self_attn_layer_norm)
        _fill_linear(layer_spec.self_attention.linear[0], own.q_proj, own.k_proj, own.v_proj)
        _fill_linear(layer_spec.self_attention.linear[1], own.out_proj)
        if cross := getattr(layer, "encoder_attn", None):
            _fill_norm(layer_spec.attention.layer_norm, layer.encoder_attn_layer_norm)
            _fill_linear(layer_spec.attention.linear[0], cross.q_proj)
            _fill_linear(layer_spec.attention.linear[1], cross.k_proj, cross.v_proj)
            _fill_linear(layer_spec.attention.linear[2], cross.out_proj)
        _fill_norm(layer_spec.ffn.layer_norm, layer.final_layer_norm)
        _fill_linear(layer_spec.ffn.linear_0, layer.fc1)
        _fill_linear(layer_spec.ffn.linear_1, layer.fc2)


def _fill_linear(spec: Any, *parts: nn.Linear) -> None:
    spec.weight = _array(torch.cat([part.weight for part in parts]))
    spec.bias = _array(torch.cat([part.bias for part in parts]))


def _fill_norm(spec: Any, norm: Any) -> None:
    spec.gamma, spec.beta = _array(norm.weight), _array(norm.bias)


def _array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy()
