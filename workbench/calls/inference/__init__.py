"""Proposing a Signature from one example. All guessing about what an argument means is done here.

The evidence is the parameters' names, the example's values, and what the reference does when they change.
Where that is not enough, an argument is kept fixed: a miss that is stated is better than a false alarm.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from workbench.calls import binding
from workbench.calls.call import Call, Function
from workbench.calls.inference import axes, floats, integers, numbers
from workbench.calls.inference.draft import Draft
from workbench.calls.inference.probing import Prober
from workbench.calls.signature import Signature
from workbench.calls.space import Space

Build = Callable[[Mapping[str, int]], Call]


def inferred(
    call: Call,
    prober: Prober,
    declared: Signature | None = None,
    candidate: Function | None = None,
    named: Mapping[str, int] | None = None,
    build: Build | None = None,
    others: Sequence[Call] = (),
) -> Space:
    """Complete a declared signature, or propose a whole one, and fit it to the call.

    candidate: its launches show whether it tells two equal sizes apart.
    named, build: a Case's sizes, and what builds its call at others.
    others: further valid calls of the same form, which show what varies and what varies together.
    """
    draft = Draft(call, declared or Signature(), named or {}, others)
    integers.find_roles(draft, prober)
    floats.find_roles(draft, prober)
    axes.find_sizes(draft, prober, candidate, build)
    numbers.find_roles(draft)
    signature = draft.signature()
    declared_names = binding.by_leaf(draft.declared.arguments, call)
    in_order = {
        name: declared_names.get(name, signature.arguments.get(name))
        for name in call.leaves()
        if name in signature.arguments or name in declared_names
    }
    return Space.of(replace(signature, arguments=in_order), call, draft.sizes)
