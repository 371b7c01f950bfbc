"""What a GPU's driver, its kernels and its neighbours would do, for the counting device.

These change torch for the whole process, and rest on names that torch does not promise to keep.
"""

import sys
from contextlib import nullcontext
from typing import Any
from unittest.mock import MagicMock

import torch
import torch.distributed as distributed
import transformers
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils import _foreach_utils, backend_registration
from transformers.initialization import no_init_weights
from transformers.models.qwen3_5 import modeling_qwen3_5

from bench.gpu.dry._device import NAME, CountingDevice, aten, values_of
from dart.learn.trainer import _checkpoint, _layers, _logprob_model, _paths, _policy_model
from dart.learn.trainer._process_group import ProcessGroup
from dart.models import ModelFamily
from dart.models.families import _fast_tower

_LIBRARIES: list[torch.library.Library] = []
"""What a library registers lasts only as long as it does."""


class _Driver(backend_registration._DummyBackendModule):
    """Streams and events order work, and here none is ever under way."""

    _initialized = False

    def __getattr__(self, name: str) -> Any:
        if name in ("Stream", "Event", "current_stream", "set_device"):
            return _Inert
        if name in ("stream", "device"):
            return lambda *_: nullcontext()
        raise AttributeError(name)

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.bfloat16]


class _Inert:
    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return _Inert


class FirstOfMany(ProcessGroup):
    """Rank 0, whose neighbours always say what it says."""

    def __init__(self, world_size: int) -> None:
        super().__init__(has_parent=False)
        self.world_size = world_size
        if world_size > 1:
            distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=world_size)

    def device(self, wanted: str) -> torch.device:
        return torch.device(NAME, 0)

    def for_another_thread(self) -> ProcessGroup:
        return self

    def _broadcast(self, message: bytes, source: int) -> bytes:
        return message


def install() -> CountingDevice:
    """Make the counting device, and have torch and the learner take it for a GPU."""
    backend_registration._setup_privateuseone_for_python_backend(NAME, _Driver())
    device = CountingDevice()
    _stand_in_for_the_driver(device)
    _stand_in_for_kernels()
    _leave_out_what_needs_values()
    return device


def _stand_in_for_the_driver(device: CountingDevice) -> None:
    torch._C._set_only_lift_cpu_tensors(True)  # `torch.tensor` then uploads in plain sight
    torch.autograd.set_multithreading_enabled(False)
    torch.Event = torch.Stream = _Inert
    torch.Generator = lambda *_: MagicMock(manual_seed=lambda seed: None)
    torch.optim.Optimizer._accelerator_graph_capture_health_check = lambda self: None
    # A fake cannot be swapped, and can take another's data.
    torch.utils.swap_tensors = lambda old, new: setattr(old, "data", new.detach())
    resize = torch.UntypedStorage.resize_

    def resize_and_tell(storage: torch.UntypedStorage, size: int) -> None:
        resize(storage, size)
        device.note_size(storage)

    def download(tensor: FakeTensor) -> Any:
        device.counts["host_syncs"] += 1
        return values_of(tensor).tolist()

    torch.UntypedStorage.resize_ = resize_and_tell
    FakeTensor.tolist = download


def _stand_in_for_kernels() -> None:
    everything = torch.library.Library("_", "IMPL")
    everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    operators = torch.library.Library("aten", "IMPL")
    operators.impl("linear", _autocast_linear, "AutocastPrivateUse1")
    # CUDA has one kernel for this. An unknown device would take five, with results in between.
    operators.impl("silu_backward", torch.mul, "AutogradPrivateUse1")
    _LIBRARIES.extend([everything, operators])
    torch.nn.functional.scaled_dot_product_attention = _attention
    sys.modules["dart.models._window_attention"].scaled_dot_product_attention = _attention
    modeling_qwen3_5.torch_chunk_gated_delta_rule = _delta_rule
    _logprob_model._LENGTH_MULTIPLES[NAME] = _logprob_model._LENGTH_MULTIPLES["cuda"]
    # On a GPU, AdamW and clipping work on all tensors at once, which takes more memory.
    _foreach_utils._foreach_supported_types.append(FakeTensor)
    sys.modules["torch.optim.optimizer"]._foreach_supported_types.append(FakeTensor)


def _leave_out_what_needs_values() -> None:
    """No weights are read or written, and every fast path is taken to have proved itself."""
    add_adapter = _policy_model.add_adapter

    def load(family: ModelFamily, name: str, dtype: torch.dtype) -> Any:
        with torch.device(NAME, 0), no_init_weights():
            return transformers.AutoModelForImageTextToText.from_config(family.config, dtype=dtype)

    def add_adapter_on_device(*arguments: Any) -> Any:
        with torch.device(NAME, 0):
            return add_adapter(*arguments)

    ModelFamily.load = load
    _policy_model.add_adapter = add_adapter_on_device
    _policy_model.choose_paths = lambda *_: _paths.Paths()
    _layers.objection_to = _fast_tower.objection_to = lambda *_, **__: ""
    _checkpoint.Checkpointer.begin = lambda self, folder: MagicMock(finish=lambda: "")


def _autocast_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    with torch.autocast(NAME, torch.bfloat16, enabled=False):
        narrow_bias = None if bias is None else bias.bfloat16()
        return torch.nn.functional.linear(inputs.bfloat16(), weight.bfloat16(), narrow_bias)


def _attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    attn_mask: Tensor | None = None,
    is_causal: bool = False,
    **_: object,
) -> Tensor:
    """FlashAttention, or the memory-efficient kernel where there is a mask."""
    inputs = [queries, keys, values]
    if torch.is_autocast_enabled(NAME):
        inputs = [one.bfloat16() for one in inputs]
    if attn_mask is None:
        return aten._scaled_dot_product_flash_attention(*inputs, 0.0, is_causal)[0]
    bias = attn_mask.expand(-1, queries.shape[1], -1, -1)
    return aten._scaled_dot_product_efficient_attention(*inputs, bias, queries.requires_grad)[0]


def _delta_rule(
    queries: Tensor, keys: Tensor, values: Tensor, g: Tensor, beta: Tensor, **_: object
) -> tuple[Tensor, None]:
    return _FusedDeltaRule.apply(queries, keys, values, g, beta), None


class _FusedDeltaRule(torch.autograd.Function):
    """An assumption about a fused kernel: it keeps its inputs, and a state for every 64 tokens."""

    @staticmethod
    def forward(context: Any, *inputs: Tensor) -> Tensor:
        context.save_for_backward(*inputs)
        return torch.zeros_like(inputs[2])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        inputs = context.saved_tensors
        keys, values = inputs[1:3]
        chunks = -(-keys.shape[1] // 64)
        states = values.new_empty(2, chunks, *values.shape[2:], keys.shape[-1])  # with gradients
        gradients = tuple(torch.zeros_like(one) for one in inputs)
        del states
        return gradients
