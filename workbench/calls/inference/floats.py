"""What a float tensor's values say about its purpose."""

from collections.abc import Iterable
from itertools import permutations

import torch

from workbench.calls.inference.draft import Draft, Guess
from workbench.calls.inference.probing import Prober, differ
from workbench.calls.roles import Distribution, Fixed
from workbench.calls.signature import FIXED
from workbench.kernels.elementwise.layout import span


def find_roles(draft: Draft, prober: Prober) -> None:
    for name, x in draft.tensors.items():
        if x.layout != torch.strided or x.is_nested or x.is_complex() or x.dtype == torch.bool:
            draft.guesses[name] = Guess(Fixed)
            if x.layout != torch.strided:
                draft.frozen |= {(name, dim) for dim in range(x.dim())}
        elif x.is_floating_point():
            draft.guesses[name] = _guess(name, x.detach(), draft, prober)
    for name in _entangled(draft.tensors):
        draft.layouts[name] = FIXED
        # A cache's keys and values may share a buffer or not, and its sizes matter too much to be kept.
        if not draft.is_structured:
            draft.frozen |= {(name, dim) for dim in range(draft.tensors[name].dim())}


def _guess(name: str, x: torch.Tensor, draft: Draft, prober: Prober) -> Guess:
    if x.itemsize == 1 or x.numel() < 2:
        return Guess(Fixed)
    patterned = list(_patterned_axes(x))
    draft.frozen |= {(name, dim) for dim in patterned}
    if x.dim() - 1 in patterned:
        line = x[(0,) * (x.dim() - 1)].float()
        if _sums_to_one(line) and line.min() >= 0:
            return Guess(Distribution)
        if _sums_to_one(line.exp()):
            return Guess(Distribution, options={"log": True})
    if _is_half_matrix(x):
        draft.frozen |= {(name, x.dim() - 1), (name, x.dim() - 2)}
        return Guess(Fixed)
    if not x.any():
        # Zeros that make no difference to the reference are a buffer, which a kernel may need zeroed.
        matters = differ(prober.example, prober.ask(draft.call.setting({name: torch.full_like(x, 0.75)})))
        return Guess() if matters else Guess(Fixed)
    is_mask = bool((x == 0).any()) and len(x.flatten()[:4096].unique()) <= 2
    # Floats with NaNs among them may be the bits of something else.
    return Guess(Fixed) if is_mask or patterned or x.isnan().any() else Guess()


def _patterned_axes(x: torch.Tensor) -> Iterable[int]:
    """Yield the axes along which values repeat, as in a rotary table, or make a distribution."""
    for dim, size in enumerate(x.shape):
        # A corner is enough to tell, however large the tensor is.
        corner = x[tuple(slice(None if each == dim else 8) for each in range(x.dim()))]
        lines = corner.movedim(dim, -1).float()
        if size < 2 or (lines == lines[..., :1]).all():
            continue
        halves_repeat = size % 2 == 0 and torch.equal(*lines.chunk(2, -1))
        pairs_repeat = size % 2 == 0 and torch.equal(lines[..., ::2], lines[..., 1::2])
        if halves_repeat or pairs_repeat or _sums_to_one(lines) or _sums_to_one(lines.exp()):
            yield dim


def _sums_to_one(lines: torch.Tensor) -> bool:
    return bool(((lines.sum(-1) - 1).abs() < 0.02).all())


def _is_half_matrix(x: torch.Tensor) -> bool:
    """Say whether it is triangular or symmetric, in which case a kernel may read only one half."""
    if x.dim() < 2 or not 2 < x.shape[-1] == x.shape[-2]:
        return False
    x = x[..., :64, :64]  # A corner is enough to tell.
    return len(x.unique()) > 2 and any(torch.equal(x, each) for each in (x.triu(), x.tril(), x.mT))


def _entangled(tensors: dict[str, torch.Tensor]) -> list[str]:
    """Name the views that alias or interleave with another. Separate stretches of one buffer do neither."""

    def stretch(x: torch.Tensor) -> range:
        first = int(x.storage_offset())
        return range(first * x.itemsize, (first + span(x.shape, x.stride())) * x.itemsize)

    def overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
        shared = a is not b and a.untyped_storage() is b.untyped_storage()
        return shared and stretch(a).start < stretch(b).stop and stretch(b).start < stretch(a).stop

    strided = [name for name, x in tensors.items() if x.layout == torch.strided]
    return list(dict.fromkeys(a for a, b in permutations(strided, 2) if overlap(tensors[a], tensors[b])))
