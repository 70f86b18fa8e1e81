"""ln |gamma(x)|. `tabled` is the operator; `formulas` needs no table, and is slower."""
