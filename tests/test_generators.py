"""The committed coefficients and tables are what their generators make. Fix-ups are in test_functions."""

import numpy as np

from generators import coefficients, lgamma_roots, lgamma_tables
from workbench.kernels.lgamma import negative, tabled


def test_the_coefficients():
    assert coefficients.TARGET.read_text() == coefficients.source()


def test_lgammas_roots():
    assert negative.ROOTS_FILE.read_text() == lgamma_roots.source()


def test_lgammas_tables():
    made, kept = lgamma_tables.tables(), np.load(tabled.TABLES_FILE)
    assert {name: table.tobytes() for name, table in made.items()} == {
        n: t.tobytes() for n, t in kept.items()
    }
