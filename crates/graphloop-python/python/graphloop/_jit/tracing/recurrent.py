"""`nn.LSTM`, `nn.GRU` and `nn.RNN`, each as one operator.

PyTorch's own look at their weights' addresses, which traced tensors lack. Their backward pass runs
the layer again, since only cuDNN knows how large its record of the first run is.
"""

import functools
import warnings
from typing import Any

import torch
from torch import Tensor

from ..refusal import here, refuse
from . import traced
from .trace import current
from .tracer import Tracer

LAYERS = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)


def apply(tracer: Tracer, function: Any, args: tuple[Any, ...]) -> Any:
    x, state, weights, *options = args
    is_on_cudnn = tracer.device.type == "cuda" and torch.backends.cudnn.enabled
    if isinstance(weights, list | tuple) and not torch.is_autocast_enabled(tracer.device.type):
        _, depth, dropout, is_training, *_ = options
        if not (dropout and is_training and depth > 1):
            states = list(state) if function is torch.lstm else [state]
            layer = function.__name__, tuple(options)
            return _Layer.apply(tracer, layer, x, *states, *weights)
    if is_on_cudnn:
        refuse(
            "cuDNN keeps state of its own for a recurrent layer with dropout, packing or autocast",
            "Use single layers with `nn.Dropout` between, or `cudnn.flags(enabled=False)`.",
        )
    return function(*args)


def recurrent_layer(layer: tuple[str, tuple[Any, ...]], tensors: list[Tensor]) -> Any:
    (name, options), (x, *rest) = layer, tensors
    state, weights = (rest[:2], rest[2:]) if name == "lstm" else (rest[0], rest[1:])
    with warnings.catch_warnings():
        # The caller's weights may be one block, and ours copies of its parts.
        warnings.filterwarnings("ignore", "RNN module weights are not part of single")
        return getattr(torch, name)(x, state, weights, *options)


def recurrent_layer_backward(layer: Any, tensors: list[Tensor], slopes: list[Tensor]) -> Any:
    with torch.inference_mode(False), torch.enable_grad():
        leaves = [(t.clone() if t.is_inference() else t.detach()).requires_grad_() for t in tensors]
        found = torch.autograd.grad(recurrent_layer(layer, leaves), leaves, slopes)
    return [each.clone() for each in found]


def _call(tracer: Tracer, function: Any, args: tuple[Any, ...], like: list[Tensor]) -> list[Tensor]:
    results = [tracer.blank(t.shape, t.stride(), t.dtype) for t in like]
    values = [tracer.value_of(result) for result in results]
    for value in values:
        value.is_phi = False
    layer, *rows = args
    operand = functools.partial(current().autograd.value_of, is_recorded=False)
    given = ([*map(operand, row)] for row in rows)
    tracer.block.append(traced.Op(function, (layer, *given), here(), results=values))
    return results


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tracer: Tracer, layer: Any, *tensors: Tensor) -> Any:
        context.tracer, context.layer = tracer, layer
        context.save_for_backward(*tensors)
        name, (*_, is_bidirectional, is_batch_first) = layer
        x, states = tensors[0], tensors[1 : 3 if name == "lstm" else 2]
        with tracer.no_dispatch_modes():
            width = states[0].shape[-1] * (1 + is_bidirectional)
            sizes = (x.shape[1], x.shape[0]) if is_batch_first else x.shape[:2]
            output = _meta((*sizes, width), x)
            like = [output.transpose(0, 1) if is_batch_first else output]
            like += [_meta(state.shape, x) for state in states]
        return tuple(_call(tracer, recurrent_layer, (layer, tensors), like))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *slopes: Tensor) -> Any:
        tracer, tensors = context.tracer, context.saved_tensors
        with tracer.no_dispatch_modes():
            like = [_meta(tensor.shape, tensor) for tensor in tensors]
        args = context.layer, tensors, slopes
        return None, None, *_call(tracer, recurrent_layer_backward, args, like)


def _meta(shape: Any, like: Tensor) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device="meta")
