"""Works out the fake tensors that an operation gives, several times as fast as torch does."""

from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, in_kernel_invocation_manager


class Fakes:
    """A model repeats a few operations on the same shapes, so each result's form is remembered."""

    def __init__(self, device: torch.device) -> None:
        self.mode = FakeTensorMode(allow_non_fake_inputs=True)
        self._device = device
        self._forms: dict[object, tuple[Any, ...]] = {}

    def empty(self, shape: Any, strides: Any, dtype: torch.dtype) -> Tensor:
        return self._wrap(torch.empty_strided(shape, strides, dtype=dtype, device="meta"))

    def run(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if op.is_view and isinstance(args[0], FakeTensor):
            with in_kernel_invocation_manager(self.mode):
                views = op(*args, **kwargs)
            return self._wrap(views) if torch.is_tensor(views) else list(map(self._wrap, views))
        key = (op, _form(args), _form(list(kwargs.items())))
        if key in self._forms:
            return self.empty(*self._forms[key])
        with self.mode:
            result = op(*args, **kwargs)
        is_new = not (op._schema.is_mutable or op._opname == "_unsafe_view")
        if is_new and isinstance(result, FakeTensor) and result.fake_device == self._device:
            self._forms[key] = _form(result)
        return result

    def _wrap(self, tensor: Tensor) -> Tensor:
        return FakeTensor(self.mode, tensor, self._device)


def _form(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(_form, value))
    return type(value), str(value)
