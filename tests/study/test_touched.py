import pytest
import torch

import workbench as wb
from benchmarks.paged_attention import batch
from tests.kernels.test_paged_attention import reference
from workbench.checking.operator import as_operator
from workbench.checking.reference.asking import expect
from workbench.records.format import FORWARD
from workbench.study.passes import traffic


def bytes_of(function, *args):
    operator = as_operator(function)
    found = traffic(expect(operator, operator.naming(wb.Call(*args))), FORWARD, None)
    return sum(found.read), sum(found.written)


@pytest.mark.parametrize(("window", "tokens"), [(None, 5 + 40), (8, 5 + 8)])
def test_paged_attention_reads_its_live_tokens(window, tokens):
    q, k, v, table, _ = batch("cpu", 2, 4, 2, 32, 16, 64, 64)
    lengths = torch.tensor([5, 40])
    others = q.nbytes + table.nbytes + lengths.nbytes
    assert bytes_of(reference, q, k, v, table, lengths, None, window) == (others + 2 * tokens * 128, q.nbytes)


def test_a_cache_write_moves_only_its_tokens():
    def write(x, cache, slots):
        cache[slots[slots >= 0]] = x[slots >= 0]

    assert bytes_of(write, torch.randn(3, 8), torch.randn(100, 8), torch.tensor([7, -1, 2])) == (64 + 24, 64)


def test_rows_behind_a_rounding_still_count():
    x, ids = torch.randn(4, 8), torch.arange(4)
    assert bytes_of(lambda x, ids: x[ids].round(), x, ids) == (x.nbytes + ids.nbytes, x.nbytes)


def test_a_forward_pass_with_gradients_leaves_out_ignored_rows():
    x, target = torch.randn(4, 8, requires_grad=True), torch.tensor([1, -100, 3, -100])
    operator = as_operator(lambda x, target: torch.nn.functional.cross_entropy(x, target))
    call = operator.naming(wb.Call(x, target)).changed(incoming=(torch.tensor(1.0),))
    assert traffic(expect(operator, call), FORWARD, None).read == (64, 32)
