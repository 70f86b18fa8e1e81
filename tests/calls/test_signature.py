"""Signatures: their shapes, their errors, the calls that are made under them, and their inference."""

from contextlib import suppress
from functools import cache
from itertools import islice, pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.calls import shapes
from workbench.calls.space import Invalid, Space
from workbench.checking.variations import plan, shrinker
from workbench.checking.variations.variation import Origin, Variation
from workbench.errors import BadInput


def named(**arguments):
    return wb.Call(*arguments.values()).changed(names=tuple(arguments))


def paged():
    return named(
        q=torch.randn(9, 4, 8),
        cache=torch.randn(8, 4, 2, 8),
        cu_seqlens=torch.tensor([0, 2, 3, 9]),
        seq_lens=torch.tensor([5, 1, 11]),
        table=torch.tensor([[3, 1, -1], [7, -1, -1], [0, 6, 2]]),
        longest=6,
    )


PAGED = wb.Signature(
    {
        "q": "tokens kv_heads*group dim",
        "cache": "pages page kv_heads dim",
        "cu_seqlens": wb.Offsets("seqs+1", total="tokens"),
        "seq_lens": wb.Lengths("seqs", upto="width*page"),
        "table": wb.Ids("seqs width", into="pages", padding=-1),
        "longest": lambda cu_seqlens: int(cu_seqlens.diff().max()),
    },
    sizes={"page": wb.MultipleOf(4), "dim": [8, 16]},
    requires=[lambda cu_seqlens, seq_lens: cu_seqlens.diff() <= seq_lens, lambda group: group <= 16],
    layouts={"q": "dense", "cache": "contiguous"},
)


# These assertions restate each signature in plain Python, so that they do not rely on `Space.violation`.
def assert_paged(q, cache, cu_seqlens, seq_lens, table, longest):
    (pages, page, kv_heads, dim), ends, keys = cache.shape, cu_seqlens.tolist(), seq_lens.tolist()
    queries = [b - a for a, b in pairwise(ends)]
    assert (ends[0], ends[-1], longest) == (0, len(q), max(queries))
    assert q.shape[1] % kv_heads == 0 and q.shape[1] // kv_heads <= 16
    assert q.shape[2] == dim in (8, 16) and page % 4 == 0
    assert q.stride(-1) == 1 and cache.is_contiguous()
    for n_queries, n_keys, row in zip(queries, keys, table.tolist(), strict=True):
        assert 0 <= n_queries <= n_keys <= len(row) * page
        assert all(0 <= each < pages for each in row[: -(-n_keys // page)])
        assert all(-1 <= each < pages for each in row)


def slotted():
    return named(x=torch.randn(5, 6), cache=torch.randn(3, 4, 6), slots=torch.tensor([7, 0, -1, 11, 4]))


SLOTTED = wb.Signature(
    {
        "x": "tokens dim",
        "cache": "pages page dim",
        "slots": wb.Ids("tokens", into="pages*page", distinct=True, padding=-1),
    },
    layouts="contiguous",
)


def assert_slotted(x, cache, slots):
    live = [each for each in slots.tolist() if each != -1]
    assert x.shape == (len(slots), cache.shape[2])
    assert len(set(live)) == len(live) and all(0 <= each < cache[..., 0].numel() for each in live)
    assert x.is_contiguous() and cache.is_contiguous() and slots.is_contiguous()


def routed():
    ids = torch.tensor([[0, 3], [2, 0], [1, 2]], dtype=torch.int32)
    return named(w=torch.randn(4, 5), ids=ids, counts=ids.flatten().bincount(), top=2, scale=0.5)


ROUTED = wb.Signature(
    {
        "w": "experts dim",
        "ids": wb.Ids("tokens top", into="experts", distinct="rows"),
        "counts": lambda ids, experts: ids.flatten().bincount(minlength=experts),
        "scale": wb.Between(0.25, 2.0),
    }
)


def assert_routed(w, ids, counts, top, scale):
    assert all(len(set(row)) == top == len(row) and set(row) <= set(range(len(w))) for row in ids.tolist())
    assert counts.tolist() == [int((ids == each).sum()) for each in range(len(w))]
    assert 0.25 <= scale <= 2


def crossed():
    offsets = {"cu_q": torch.tensor([0, 2, 6]), "cu_k": torch.tensor([0, 5, 11])}
    return named(q=torch.randn(6, 4), k=torch.randn(11, 4), **offsets)


CROSSED = wb.Signature(
    {
        "q": "queries dim",
        "k": "keys dim",
        "cu_q": wb.Offsets("seqs+1", total="queries", least=1),
        "cu_k": wb.Offsets("seqs+1", total="keys", least=1),
    },
    requires=lambda cu_q, cu_k: cu_q.diff() <= cu_k.diff(),
)


def assert_crossed(q, k, cu_q, cu_k):
    assert (cu_q[0], cu_k[0], cu_q[-1], cu_k[-1], q.shape[1]) == (0, 0, len(q), len(k), k.shape[1])
    assert all(1 <= a <= b for a, b in zip(cu_q.diff().tolist(), cu_k.diff().tolist(), strict=True))


FAMILIES = {
    "paged": (PAGED, paged, assert_paged),
    "slotted": (SLOTTED, slotted, assert_slotted),
    "routed": (ROUTED, routed, assert_routed),
    "crossed": (CROSSED, crossed, assert_crossed),
}


@cache
def origin_of(family):
    signature, example, _ = FAMILIES[family]
    return Origin(Space.of(signature, example(), {"kv_heads": 2}), lambda *_: None)


@cache
def planned(family):
    """List the planned variations of each kind."""
    origin, hints = origin_of(family), plan.Hints(blocks=[32])
    space = origin.space
    edits = [
        plan.of_lengths(space, hints),
        plan.of_layouts(space, ()),
        plan.of_values(space, (), False),
        plan.of_integers(space),
        plan.of_numbers(space),
    ]
    kinds = [
        list(plan.of_sizes(origin, {}, hints, "cpu")),
        *([Variation(edits=x) for x in xs] for xs in edits),
    ]
    return [each for each in kinds if each]


def is_made_and_valid(family, variation):
    try:
        call = origin_of(family).made(variation).call
    except Invalid:
        return False
    FAMILIES[family][2](*call.args)
    return True


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=40)
@given(data=st.data())
def test_a_call_at_any_sizes_and_lengths_is_valid(family, data):
    space = origin_of(family).space
    sizes = data.draw(st.dictionaries(st.sampled_from(list(space.free)), st.integers(1, 20)))
    sizes = {name: space.nearest(name, n) for name, n in sizes.items()}
    ragged = list(space.having(wb.Offsets | wb.Lengths))
    names = data.draw(st.sets(st.sampled_from(ragged))) if ragged else ()
    lengths = data.draw(st.lists(st.integers(0, 40), min_size=1, max_size=5))
    with suppress(Invalid):
        FAMILIES[family][2](*space.at(sizes, dict.fromkeys(sorted(names), lengths)).call.args)


@pytest.mark.parametrize("family", FAMILIES)
def test_most_planned_variations_are_made_and_all_those_are_valid(family):
    for kind in planned(family):
        made = [is_made_and_valid(family, each) for each in kind]
        assert sum(made) > len(made) / 2, kind[0].kind


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=25)
@given(data=st.data())
def test_pairs_of_variations_and_their_shrinking_steps_are_valid(family, data):
    origin, kinds = origin_of(family), planned(family)
    places = data.draw(st.lists(st.sampled_from(range(len(kinds))), min_size=2, max_size=2, unique=True))
    first, second = (data.draw(st.sampled_from(kinds[each])) for each in sorted(places))
    variation = first + second
    for _ in range(4):
        is_made_and_valid(family, variation)
        smaller = shrinker.smaller(variation, origin.sizes, origin.space.nearest)
        variation = data.draw(st.sampled_from([*islice(smaller, 30), *shrinker.fewer_changes(variation)]))


def test_ids_can_be_edited_in_a_table_of_empty_sequences():
    lengths = Variation.of_data({}, [["lengths", ["seq_lens"], [0]]])
    signature = wb.Signature({**PAGED.arguments, "cu_seqlens": wb.Fixed("4"), "q": "9 4 8", "longest": [6]})
    origin = Origin(Space.of(signature, paged()), lambda *_: None)
    for edits in plan.of_integers(origin.space):
        with suppress(Invalid):
            assert origin.made(lengths + Variation(edits=edits)).call.args[4].tolist() == [[-1]]


def test_a_broadcast_puts_no_padding_where_a_sequence_has_tokens():
    assert not is_made_and_valid("paged", Variation.of_data({}, [["broadcast", ["table"], None]]))


def test_an_argument_follows_the_values_of_a_broadcast():
    call = origin_of("routed").made(Variation.of_data({}, [["broadcast", ["ids"], None]])).call
    assert call.args[2].tolist() == [3, 0, 0, 3]


def test_the_sizes_follow_the_lengths_tightly():
    space = origin_of("paged").space.at({}, {"cu_seqlens": [0, 13], "seq_lens": [0, 13]})
    assert space.sizes == {**origin_of("paged").space.sizes, "seqs": 2, "tokens": 13, "width": 4}
    assert space.call.args[2].tolist() == [0, 0, 13]


def test_a_table_gets_the_room_that_a_precondition_asks_for():
    roomy = wb.Signature(PAGED.arguments, requires=lambda seq_lens, width, page: seq_lens < width * page)
    space = Space.of(roomy, paged()).at({}, {"seq_lens": [16, 3]})
    assert (space.call.args[3].tolist(), space.sizes["width"]) == ([16, 3], 5)


def test_the_small_base_has_unequal_factors_and_a_small_top_k():
    heads, experts = plan.ragged(origin_of("paged")), plan.ragged(origin_of("routed"))
    assert (heads["kv_heads"][0], heads["group"][0], experts["top"][0]) == (2, 3, 3)


@pytest.mark.parametrize(
    ("text", "value", "names"),
    [
        ("7", 7, ()),
        ("a", 3, ("a",)),
        ("a+1", 4, ("a",)),
        ("a*b", 15, ("a", "b")),
        ("2*(a+b)-1", 15, ("a", "b")),
    ],
)
def test_a_size_is_arithmetic_on_names(text, value, names):
    size = shapes.size(text)
    assert (size({"a": 3, "b": 5}), size.names) == (value, names)


def test_a_shape_is_sizes_between_spaces():
    assert [(x.text, x.may_be_one) for x in shapes.shape(" #b  n+1 ")] == [("b", True), ("n+1", False)]
    assert shapes.shape("") == ()
    assert shapes.size("page*width").solved("width", 33, {"page": 16}) == 3


@pytest.mark.parametrize("text", ["a/2", "a**2", "f(a)", "a.b", "1.5", "a,", "a + 1", "...", "-a", "True"])
def test_anything_else_is_no_shape(text):
    with pytest.raises(BadInput, match="is no size"):
        shapes.shape(text)


def error_of(arguments, **options):
    """Return the one line that a check says of the paged example under this change to its signature."""
    with pytest.raises(BadInput) as caught:
        signature = wb.Signature({**PAGED.arguments, **arguments()}, **options)
        wb.check(assert_paged, assert_paged, example=paged().args, signature=signature)
    [line] = str(caught.value).splitlines()
    return line


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (lambda: {"q": "tokens dim"}, "q has the shape (9, 4, 8), and is declared as 'tokens dim'"),
        (lambda: {"q": "tokens dim dim"}, "dimension 2 of q is 8, which is not dim (dim is 4 by dimension 1"),
        (lambda: {"q": "seqs heads dim"}, "of cu_seqlens is 4, which is not seqs+1 (seqs is 9 by"),
        (
            lambda: {"seq_lens": wb.Lengths("seqs", upto="page")},
            "holds 5, which is not from 0 to page",
        ),
        (lambda: {"table": wb.Ids("seqs width", into="pages")}, "declare padding=-1"),
        (
            lambda: {"cu_seqlens": wb.Offsets("seqs+1", "tokens", 2)},
            "cu_seqlens must rise from 0 in steps of",
        ),
        (lambda: {"q": wb.Ids("tokens heads dim", into=5)}, "q is torch.float32, and Ids are integers"),
        (lambda: {"longest": [1, 2]}, "longest is 6, which is none of [1, 2]"),
        (lambda: {"longest": "width"}, "longest is 6, which is not width"),
        (lambda: {"tabel": "seqs width"}, "no such argument; did you mean 'table'?"),
        (lambda: {"q": "tokens, heads"}, "in the signature of q: 'tokens,' is no size"),
        (lambda: {"q": 5}, "in the signature of q: 5 is neither a shape"),
        (lambda: {"q": wb.Ids}, "in the signature of q: "),
        (lambda: {"longest": lambda absent: 1}, "names 'absent', which is neither a size nor an argument"),
        (lambda: {"longest": wb.Between(3, 1)}, "the lower first"),
        (
            lambda: {"table": wb.Ids("seqs width", "pages", distinct="row")},
            "distinct is True, False or 'rows'",
        ),
        (lambda: {"table": wb.Ids("seqs width", "pages", padding="-1")}, "padding is a whole number"),
        (lambda: {"seq_lens": wb.Lengths("seqs", "width*page", least="1")}, "least is a whole number"),
        (lambda: {"seq_lens": wb.Lengths(None, "width*page")}, "a shape is text"),
        (lambda: {"q": ["tokens", "heads", "dim"]}, "q is a tensor"),
        (lambda: {"q": ("tokens", "heads", "dim")}, "q is a tensor"),
    ],
)
def test_a_bad_argument_is_named_in_one_line(arguments, said):
    assert said in error_of(arguments)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"sizes": {"page": [16, 32]}}, "page is 4, and its values are [16, 32]"),
        ({"sizes": {"page": wb.MultipleOf(16)}}, "page is 4, and its values are wb.MultipleOf(16)"),
        ({"sizes": {"pgae": [4]}}, "has no size 'pgae'; its sizes are"),
        ({"sizes": {"page": 4}}, "the values of page are a list"),
        ({"sizes": {"page": wb.Between(1, "absent")}}, "has no size 'absent'"),
        ({"requires": lambda page: page > 4}, "page > 4 is false"),
        ({"requires": lambda page: page.absent}, "raised AttributeError"),
        ({"requires": lambda page: None}, "gave None"),
        ({"requires": "page > 4"}, "requires takes a function"),
        ({"layouts": "packed"}, "there is no layout 'packed'"),
        ({"layouts": {"absent": "dense"}}, "names 'absent', and the example has no such argument"),
        ({"largest": {"pages": 0}}, "largest takes positive whole numbers"),
    ],
)
def test_a_bad_option_is_named_in_one_line(options, said):
    assert said in error_of(dict, **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_declared_signature_prints_as_code(family):
    signature, example, assert_valid = FAMILIES[family]
    pasted = eval(repr(signature), {"wb": wb})
    old, new = (Space.of(each, example()).at({"dim": 16}) for each in (signature, pasted))
    assert new.sizes == old.sizes
    assert_valid(*new.call.args)
    assert (pasted.sizes, pasted.layouts) == (signature.sizes, signature.layouts)
    # The pasted lambdas have no source, and the rest of the signature still prints as code.
    assert eval(repr(pasted), {"wb": wb}).arguments.keys() == signature.arguments.keys()
