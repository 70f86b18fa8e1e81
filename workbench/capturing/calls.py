"""The distinct calls of a run, with how often each came."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt, ValidationError

from workbench.calls.call import Function
from workbench.calls.case import Case
from workbench.calls.signature import Signature
from workbench.capturing.forms import Build, CallForm, form_of
from workbench.capturing.signatures import signature_of
from workbench.capturing.tensors import Form, completed
from workbench.checking.operator import Operator
from workbench.errors import BadInput
from workbench.folders import write_atomically

MOST_CALLS, MOST_BYTES = 256, 1 << 28
_MOST_NAMED = 3


@dataclass
class _Kept:
    form: CallForm
    count: int
    objects: tuple[Any, ...] = ()


class _SavedCall(Form):
    count: PositiveInt
    call: CallForm


class _Saved(Form):
    capture_format: Literal[1]
    name: str
    dropped: NonNegativeInt
    calls: list[_SavedCall]


@dataclass(repr=False)
class Calls:
    """At most `most` calls and `most_bytes` of values are kept.

    Past that, a call counts towards one that has the same shapes, and `dropped` counts those that have none.
    """

    name: str
    keeps_values: bool = False
    most: int = MOST_CALLS
    most_bytes: int = MOST_BYTES
    dropped: int = 0
    _kept: dict[Any, _Kept] = field(default_factory=dict)
    _by_layout: defaultdict[Any, list[Any]] = field(default_factory=lambda: defaultdict(list))
    _bytes: int = 0

    def __len__(self) -> int:
        return len(self._kept)

    def __repr__(self) -> str:
        total = sum(each.count for each in self._kept.values())
        dropped = f", and {self.dropped:,} that there was no room for" if self.dropped else ""
        return f"{total:,} calls of {self.name}, {len(self):,} of them distinct{dropped}"

    def add(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        key, tensors, objects = form_of(args, kwargs)
        if key in self._kept:
            self._kept[key].count += 1
            return
        size = sum(x.nbytes for x in tensors) if self.keeps_values else key.nbytes
        alike = self._by_layout.get(key.layout)
        if alike and not self._has_room(size):
            self._kept[alike[-1]].count += 1
            return
        while size <= self.most_bytes and not self._has_room(size) and self._merge_two():
            continue
        if not self._has_room(size):
            self.dropped += 1
            return
        whole = (completed(*pair, self.keeps_values) for pair in zip(key.tensors, tensors, strict=True))
        self._keep(key, _Kept(key.model_copy(update={"tensors": tuple(whole)}), 1, tuple(objects)))

    def cases(self, most: int | None = None) -> list[Case]:
        """Return a Case for each distinct call, with its `count`. The `most` frequent ones come first."""
        if not self._kept:
            raise BadInput(f"no call of {self.name} was kept; run the model inside the `with` block")
        cases, names = [], Counter[str]()
        for each in sorted(self._kept.values(), key=lambda each: -each.count)[:most]:
            names[name := _name_of(each.form)] += 1
            cases.append(
                Case(
                    name=name if names[name] == 1 else f"{name} #{names[name]}",
                    build=Build(each.form.model_dump_json(), each.objects),
                    count=each.count,
                )
            )
        return cases

    def signature(self, reference: Function | Operator) -> Signature:
        """Infer the Signature that all the calls fit. Its `largest` sizes are the largest that came."""
        return signature_of(self.cases(), reference)

    def save(self, path: str | Path) -> Path:
        calls = [_SavedCall(count=each.count, call=each.form) for each in self._kept.values()]
        saved = _Saved(capture_format=1, name=self.name, dropped=self.dropped, calls=calls)
        write_atomically(Path(path), saved.model_dump_json(exclude_none=True).encode())
        return Path(path)

    def _has_room(self, size: int) -> bool:
        return len(self) < self.most and self._bytes + size <= self.most_bytes

    def _keep(self, key: Any, kept: _Kept) -> None:
        self._kept[key] = kept
        self._by_layout[kept.form.layout].append(key)
        self._bytes += kept.form.nbytes

    def _merge_two(self) -> bool:
        """Make room for new shapes, at the cost of the rarest call among those with the commonest shapes."""
        keys = max(self._by_layout.values(), key=len, default=[])
        if len(keys) < 2:
            return False
        keys.remove(rarest := min(keys, key=lambda key: self._kept[key].count))
        gone = self._kept.pop(rarest)
        self._kept[keys[-1]].count += gone.count
        self._bytes -= gone.form.nbytes
        return True


def read_capture(path: str | Path) -> Calls:
    """Read what `calls.save` wrote. The file is JSON, and reading it runs no code."""
    try:
        saved = _Saved.model_validate_json(Path(path).read_bytes())
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the file"
        raise BadInput(f"{path} is not a capture that can be read: {place}: {first['msg']}") from None
    calls = Calls(saved.name, dropped=saved.dropped)
    for position, each in enumerate(saved.calls):
        calls._keep(position, _Kept(each.call, each.count))
    return calls


def _name_of(form: CallForm) -> str:
    shapes = dict.fromkeys("x".join(map(str, each.shape)) for each in form.tensors if each.shape)
    dtypes = [each.dtype for each in form.tensors[:1]]
    return " ".join([*dtypes, *[*shapes][:_MOST_NAMED]]) or "no tensors"
