"""A device whose tensors have shapes and no contents, and which counts what is done with them.

Its integer and boolean tensors do carry their values, since shapes and branches follow from those.
Tensors on the host stay real.
"""

import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import flop_registry

from bench.gpu.dry._fakes import Fakes

NAME = "dry"

aten = torch.ops.aten
_MOST_VALUES = 2**22
_SHAPED_BY_VALUES = {"nonzero", "masked_select", "repeat_interleave", "unique_consecutive"}
_LAUNCH_NOTHING = ("empty", "new_empty", "_unsafe_view", "lift_fresh", "record_stream", "wait_")


class CountingDevice(TorchDispatchMode):
    """Inside its `with` block, tensors can be made on the device called `NAME`."""

    def __init__(self) -> None:
        super().__init__()
        self.counts = Counter[str]()
        self.bytes_in_use = 0
        self.peak_bytes = 0
        self._fakes = Fakes(torch.device(NAME, 0))
        self._sizes: dict[int, int] = {}
        """The bytes of each live storage, by its address."""

    def reset(self) -> None:
        """Count from here on."""
        self.counts.clear()
        self.peak_bytes = self.bytes_in_use

    def note_size(self, storage: torch.UntypedStorage) -> None:
        """Take note that a storage of this device's has been resized."""
        if storage._cdata in self._sizes:
            self.bytes_in_use += storage.nbytes() - self._sizes[storage._cdata]
            self._sizes[storage._cdata] = storage.nbytes()
            self.peak_bytes = max(self.peak_bytes, self.bytes_in_use)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if DTensor in types:
            return NotImplemented  # it comes back as operations on its own shard
        kwargs = kwargs or {}
        if op is torch.ops.prim.device.default:
            return args[0].fake_device
        inputs = _tensors((args, *kwargs.values()))
        own = [one for one in inputs if isinstance(one, FakeTensor)]
        target = kwargs.get("device")
        if any(one.fake_mode is not self._fakes.mode for one in own) or _is_inferring_shapes():
            return op(*args, **kwargs)
        if not own and (target is None or target.type != NAME):
            return op(*args, **kwargs)

        is_download = op is aten._to_copy.default and target is not None and target.type == "cpu"
        if is_download or op in (aten._local_scalar_dense.default, aten.equal.default):
            self.counts["host_syncs"] += not kwargs.get("non_blocking")
            return _on_host(op, args, kwargs)
        if op is aten.copy_.default and not isinstance(args[0], FakeTensor):
            self.counts["host_syncs"] += 1
            return args[0]
        result = self._run(op, args, kwargs, inputs)
        outputs = [one for one in _tensors(result) if isinstance(one, FakeTensor)]
        for output in outputs:
            self._track(output.untyped_storage())
        if outputs and not (op.is_view or op._opname.startswith(_LAUNCH_NOTHING)):
            self._count(op, args, kwargs, result, inputs)
        return result

    def _run(self, op: Any, args: Any, kwargs: Any, inputs: Sequence[Tensor]) -> Any:
        if _is_shaped_by_values(op, args):
            self.counts["host_syncs"] += 1
            return tree_map_only(Tensor, self._upload, _on_host(op, args, kwargs))
        if op is aten._to_copy.default and not isinstance(args[0], FakeTensor):
            self.counts["host_syncs"] += not kwargs.get("non_blocking")
            return self._upload(args[0], kwargs.get("dtype"))
        if op is aten.copy_.default and not isinstance(args[1], FakeTensor):
            return args[0]
        result = self._fakes.run(op, args, kwargs)
        outputs = _tensors(result)
        is_known = op.namespace == "aten" and all(map(_has_values, inputs))
        if outputs and is_known and all(map(_could_have_values, outputs)):
            for output, values in zip(outputs, _tensors(_on_host(op, args, kwargs)), strict=True):
                output.values_on_host = values
        return result

    def _upload(self, tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        strides = torch.empty(tensor.shape, device="meta").stride()
        fake = self._fakes.empty(tensor.shape, strides, dtype or tensor.dtype)
        if _could_have_values(fake):
            fake.values_on_host = tensor.to(fake.dtype, copy=True)
        return fake

    def _track(self, storage: torch.UntypedStorage) -> None:
        address = storage._cdata
        if address not in self._sizes:
            self._sizes[address] = 0
            weakref.finalize(storage, self._free, address)
            self.note_size(storage)

    def _free(self, address: int) -> None:
        self.bytes_in_use -= self._sizes.pop(address)

    def _count(self, op: Any, args: Any, kwargs: Any, result: Any, inputs: list[Tensor]) -> None:
        self.counts["kernel_calls"] += 1
        if "scaled_dot_product" in op._opname:
            self.counts["attention_calls"] += 1
            self.counts["attention_flops"] += _attention_flops(op, args)
        elif op.overloadpacket in flop_registry:
            count: Callable[..., int] = flop_registry[op.overloadpacket]
            self.counts["matrix_flops"] += count(*args, **kwargs, out_val=result)
        elif op.namespace == "c10d":
            self.counts["exchanged_bytes"] += max(one.nbytes for one in inputs)


def values_of(tensor: Tensor) -> Tensor:
    """A tensor of the host's in place of one of the device's. Unknown values are 1."""
    if _has_values(tensor):
        return getattr(tensor, "values_on_host", tensor)
    with _disable_current_modes():
        return torch.ones((), dtype=tensor.dtype).expand(tensor.shape)


def _on_host(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    args, kwargs = tree_map_only(FakeTensor, values_of, (args, kwargs))
    if "device" in kwargs:
        kwargs["device"] = torch.device("cpu")
    kwargs.pop("non_blocking", None)
    return op(*args, **kwargs)


def _tensors(tree: Any) -> list[Tensor]:
    if isinstance(tree, list | tuple):
        return [tensor for branch in tree for tensor in _tensors(branch)]
    return [tree] if isinstance(tree, Tensor) else []


def _has_values(tensor: Tensor) -> bool:
    return not isinstance(tensor, FakeTensor) or hasattr(tensor, "values_on_host")


def _could_have_values(tensor: Tensor) -> bool:
    return not tensor.is_floating_point() and tensor.numel() <= _MOST_VALUES


def _is_shaped_by_values(op: Any, args: Any) -> bool:
    if op is aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return op._opname in _SHAPED_BY_VALUES


def _is_inferring_shapes() -> bool:
    """DTensor tries each operation on whole fakes of its own, which no card would hold."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def _attention_flops(op: Any, args: Any) -> float:
    """FlashAttention skips hidden pairs, and its backward pass computes the scores again."""
    is_backward = "backward" in op._opname
    queries, keys = args[1:3] if is_backward else args[:2]
    named = dict(zip((one.name for one in op._schema.arguments), args, strict=False))
    pairs = queries.shape[:-1].numel() * keys.shape[-2] * (0.5 if named.get("is_causal") else 1)
    return pairs * queries.shape[-1] * (10 if is_backward else 4)
