"""A call's tensors as plain data, and tensors like them made from that."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, NonNegativeInt, model_validator

from workbench.kernels.elementwise.promotion import dtype_name

# An integer tensor above this size holds data, such as quantised weights, and not indices.
_MOST_INDEX_BYTES = 1 << 22
_SAMPLE = 4096
# Kernels are specialised on the alignment of their pointers, so a view keeps its offset from such a boundary.
_ALIGNMENT = 256
# The quartiles of a normal distribution lie this many standard deviations apart.
_QUARTILES_APART = 1.349


class Form(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64", allow_inf_nan=False
    )


class Spread(Form):
    """The figures of a sample from which similar values are drawn."""

    low: float
    high: float
    middle: float
    deviation: float


class TensorForm(Form):
    """Tensors with the same `storage` are views of one buffer. `offset` counts elements from its start."""

    dtype: str
    shape: tuple[NonNegativeInt, ...]
    strides: tuple[NonNegativeInt, ...]
    offset: NonNegativeInt
    storage: NonNegativeInt
    requires_grad: bool
    on_the_host: bool = False
    values: bytes | None = None
    spread: Spread | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not isinstance(vars(torch).get(self.dtype), torch.dtype):
            raise ValueError(f"there is no dtype {self.dtype!r}")
        if len(self.shape) != len(self.strides):
            raise ValueError("a tensor needs one stride for each dimension")
        if self.values is not None and len(self.values) != _distinct(self.like()).nbytes:
            raise ValueError("a tensor's values do not fill its shape")
        return self

    def like(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=vars(torch)[self.dtype], device="meta")

    @property
    def end(self) -> int:
        """The number of bytes that its buffer must have."""
        like = self.like()
        return self.offset * like.itemsize + like.untyped_storage().nbytes()


def forms_of(tensors: Sequence[torch.Tensor]) -> list[TensorForm]:
    """Describe these tensors, with the values of those that may be indices."""
    starts: dict[torch.UntypedStorage, int] = {}
    for x in tensors:
        start = int(x.storage_offset()) * x.itemsize // _ALIGNMENT * _ALIGNMENT
        starts[x.untyped_storage()] = min(start, starts.get(x.untyped_storage(), start))
    has_gpu = any(not x.is_cpu for x in tensors)
    return [
        TensorForm.model_construct(
            dtype=dtype_name(x.dtype),
            shape=tuple(x.shape),
            strides=x.stride(),
            offset=x.storage_offset() - starts[x.untyped_storage()] // x.itemsize,
            storage=list(starts).index(x.untyped_storage()),
            requires_grad=x.requires_grad and torch.is_grad_enabled(),
            on_the_host=has_gpu and x.is_cpu,
            values=None if _is_float(x) or x.is_meta or x.nbytes > _MOST_INDEX_BYTES else _bytes_of(x),
        )
        for x in tensors
    ]


def completed(form: TensorForm, x: torch.Tensor, keeps_values: bool) -> TensorForm:
    """Add what a call needs only the first time that it comes: the other tensors' values, or their spread."""
    if form.values is not None or x.is_meta:
        return form
    return form.model_copy(update={"values": _bytes_of(x)} if keeps_values else {"spread": _spread_of(x)})


def tensors_from(forms: Sequence[TensorForm], device: torch.device) -> list[torch.Tensor]:
    """On the meta device, integer tensors whose values were kept are still real."""
    buffers = {}
    for storage in dict.fromkeys(each.storage for each in forms):
        views = [each for each in forms if each.storage == storage]
        are_indices = all(each.values is not None and not _is_float(each.like()) for each in views)
        on_the_host = are_indices if device.type == "meta" else views[0].on_the_host
        size = max(each.end for each in views)
        buffers[storage] = torch.zeros(size, dtype=torch.uint8, device="cpu" if on_the_host else device)
    tensors = []
    for form in forms:
        buffer = buffers[form.storage]
        x = buffer.new_empty(0, dtype=form.like().dtype)
        tensors.append(x.set_(buffer.untyped_storage(), form.offset, form.shape, form.strides))
    # Where views overlap, the values that were kept must win, so they are written last.
    for form, x in sorted(zip(forms, tensors, strict=True), key=lambda pair: pair[0].values is not None):
        if x.numel() and not x.is_meta:
            _distinct(x).copy_(_contents(form, _distinct(x)))
    return [x.requires_grad_(form.requires_grad) for form, x in zip(forms, tensors, strict=True)]


def _is_float(x: torch.Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def _distinct(x: torch.Tensor) -> torch.Tensor:
    """Leave out the repeats of an expanded tensor."""
    return x[tuple(slice(None) if stride else slice(1) for stride in x.stride())]


def _bytes_of(x: torch.Tensor) -> bytes:
    dense = _distinct(x.detach()).cpu().clone(memory_format=torch.contiguous_format)
    return dense.new_empty(0, dtype=torch.uint8).set_(dense.untyped_storage()).numpy().tobytes()


def _spread_of(x: torch.Tensor) -> Spread:
    """Quartiles are used, since a cache or an output may hold garbage. torch's generator is left alone."""
    places = np.random.default_rng(0).choice(x.numel(), min(x.numel(), _SAMPLE), replace=False)
    sample = x.detach()[torch.unravel_index(torch.from_numpy(places), x.shape)] if x.dim() else x.detach()
    finite = sample.cpu().to(torch.complex128).real.reshape(-1).numpy()
    if not (finite := finite[np.isfinite(finite)]).size:
        return Spread(low=0, high=0, middle=0, deviation=0)
    low, first, middle, third, high = np.quantile(finite, [0, 0.25, 0.5, 0.75, 1])
    deviation = (third - first) / _QUARTILES_APART or finite.std()
    return Spread(low=low, high=high, middle=middle, deviation=deviation if math.isfinite(deviation) else 0)


def _contents(form: TensorForm, x: torch.Tensor) -> torch.Tensor:
    if form.values is not None:
        return torch.frombuffer(bytearray(form.values), dtype=x.dtype).view(x.shape)
    spread = form.spread or Spread(low=0, high=0, middle=0, deviation=0)
    if not _is_float(x):
        return torch.randint(int(spread.low), int(spread.high) + 1, x.shape, device=x.device)
    drawn = torch.randn(x.shape, dtype=torch.promote_types(_drawable(x), torch.float32), device=x.device)
    drawn = drawn * spread.deviation + spread.middle
    return drawn if x.is_complex() else drawn.clamp(spread.low, spread.high)


def _drawable(x: torch.Tensor) -> torch.dtype:
    return torch.float32 if x.itemsize == 1 else x.dtype
