"""The signature that is inferred from one example."""

from itertools import pairwise

import pytest
import torch

import workbench as wb
from workbench.calls.inference import inferred
from workbench.calls.inference.probing import Prober


def named(**arguments):
    return wb.Call(*arguments.values()).changed(names=tuple(arguments))


def segment_sums(x, cu_seqlens):
    return torch.stack([x[a:b].sum(0) for a, b in pairwise(cu_seqlens.tolist())])


def paged_sums(cache, block_table, seq_lens):
    rows = zip(block_table, seq_lens.tolist(), strict=True)
    return torch.stack([cache[pages].flatten(0, 1)[:n].sum(0) for pages, n in rows])


def write(key, value, key_cache, value_cache, slots):
    live, page = slots >= 0, key_cache.shape[1]
    key_cache[slots[live] // page, slots[live] % page] = key[live]
    value_cache[slots[live] // page, slots[live] % page] = value[live]


def loss(logits, labels):
    return torch.nn.functional.cross_entropy(logits, labels, reduction="none")


def mystery(x, codes):
    return x * (codes % 3)


def example_of(reference):
    x, cache = torch.randn(11, 7), torch.randn(10, 4, 7)
    return {
        segment_sums: named(x=x, cu_seqlens=torch.tensor([0, 2, 8, 11])),
        paged_sums: named(cache=cache, block_table=torch.arange(6).view(2, 3), seq_lens=torch.tensor([9, 5])),
        write: named(
            **{name: torch.randn(5, 2, 7) for name in ("key", "value")},
            **{name: torch.randn(3, 4, 2, 7) for name in ("key_cache", "value_cache")},
            slots=torch.tensor([7, 0, 2, 11, 4]),
        ),
        loss: named(logits=x, labels=torch.arange(11) % 7),
        mystery: named(x=x, codes=torch.tensor([40, 2, 17, 90, 3, 3, 55])),
    }[reference]


def roles_of(reference):
    call = example_of(reference)
    return inferred(call, Prober(reference, call)).roles


def test_offsets_are_inferred():
    roles = roles_of(segment_sums)
    assert (roles["cu_seqlens"], roles["x"].axes[0].text) == (wb.Offsets("seqs+1", "tokens"), "tokens")


def test_a_block_table_and_its_lengths_are_inferred():
    roles = roles_of(paged_sums)
    assert roles["block_table"] == wb.Ids("seqs width", "pages", distinct="rows")
    assert roles["seq_lens"] == wb.Lengths("seqs", "width*page")
    assert roles["cache"].shape.startswith("pages page ")


def test_slots_are_distinct_and_keys_and_values_keep_one_shape():
    roles = roles_of(write)
    pages, page, *_ = roles["key_cache"].shape.split()
    assert roles["slots"] == wb.Ids(roles["key"].axes[0].text, f"{pages}*{page}", distinct=True, padding=-1)
    assert (roles["key"], roles["key_cache"]) == (roles["value"], roles["value_cache"])
    assert all(size.names for size in roles["key"].axes)


def test_padding_is_what_the_reference_ignores():
    assert roles_of(loss)["labels"] == wb.Ids("logits_rows", "logits_columns", padding=-100)


def test_integers_of_unknown_meaning_are_fixed():
    assert isinstance(roles_of(mystery)["codes"], wb.Fixed)


@pytest.mark.parametrize("reference", [segment_sums, paged_sums, write, loss, mystery])
def test_an_inferred_signature_prints_as_code(reference):
    example = example_of(reference).args
    signature = wb.check(reference, reference, example=example, budget=1).signature
    pasted = eval(repr(signature), {"wb": wb})
    verdict = wb.check(reference, reference, example=example, signature=pasted, budget=2)
    assert (verdict.status, repr(verdict.signature)) == ("passed", repr(signature))
