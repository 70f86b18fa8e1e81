"""The committed coefficients and tables are what their generators make. Fix-ups are in test_functions."""

import numpy as np
import pytest

from generators import coefficients, digamma_tables, lgamma_roots, lgamma_tables
from workbench import catalog
from workbench.kernels import digamma
from workbench.kernels.elementwise import winners
from workbench.kernels.lgamma import negative, tabled
from workbench.provenance.source import source_of

pytestmark = pytest.mark.slow


def test_the_coefficients():
    assert coefficients.TARGET.read_text() == coefficients.source()


def test_lgammas_roots():
    assert negative.ROOTS_FILE.read_text() == lgamma_roots.source()


def test_digammas_root():
    root, kept = coefficients.digamma_root(), digamma.ROOT.value
    assert (kept.nearest, kept.rest) == (float(root), float(root - float(root)))


@pytest.mark.parametrize(
    ("generator", "kernel"), [(lgamma_tables, tabled), (digamma_tables, digamma)], ids=["lgamma", "digamma"]
)
def test_the_tables(generator, kernel):
    made, kept = generator.tables(), np.load(kernel.TABLES_FILE)
    assert {name: table.tobytes() for name, table in made.items()} == {
        n: t.tobytes() for n, t in kept.items()
    }


def test_the_shipped_winners_were_tuned_on_todays_kernels_for_both_platforms():
    hashes = {
        kernel.definition.name: kernel.definition.source_hash
        for name in catalog.OPERATORS
        for kernel in source_of(catalog.load(name)[1]).configured
    }
    entries = winners.read(winners.SHIPPED)
    assert [each for each in entries if each["source_hash"] != hashes[each["kernel"]]] == []
    assert {each["device"].split()[1] for each in entries if each["settings"]} == {"H100", "H200"}
