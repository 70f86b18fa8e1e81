"""A candidate's contract as plain data, so that the gate can name any change of it."""

import math
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

from workbench.checking.candidate import Candidate
from workbench.checking.operator import AS_REFERENCE
from workbench.kernels.elementwise.promotion import dtype_name
from workbench.provenance.source import source_of


def contract_of(candidate: Candidate) -> dict[str, Any]:
    """Give the terms that are in force, whether the iteration or its operator declared them."""
    operator = candidate.operator

    def ulps(dtype: Any) -> float | str:
        limit = operator.declared_ulps(dtype, candidate.ulps)
        # JSON has no infinity.
        return AS_REFERENCE if limit is None else float(limit) if math.isfinite(limit) else "inf"

    terms: dict[str, Any] = {"ulps": ulps(None)}
    for declared in (operator.ulps, candidate.ulps):
        for dtype in declared if isinstance(declared, Mapping) else ():
            terms[f"ulps {dtype_name(dtype)}"] = ulps(dtype)
    if operator.nan_sign:
        terms["nan_sign"] = True
    if operator.domain:
        terms["domain"] = source_of(operator.domain).hash
    for name in ("contract", "overwrites", "result_in"):
        if (declared_term := getattr(operator, name)) is not None:
            terms[name] = _described(declared_term)
    return terms


def _described(term: Any) -> Any:
    """A function stands by the hash of its source, since its repr holds an address."""
    if isinstance(term, Mapping):
        return {str(key): _described(each) for key, each in term.items()}
    if isinstance(term, list | tuple):
        return [*map(_described, term)]
    if isinstance(term, type) or is_dataclass(term):
        fields = {} if isinstance(term, type) else vars(term)
        name = term.__name__ if isinstance(term, type) else type(term).__name__
        return f"{name}({', '.join(str(_described(each)) for each in fields.values())})"
    return f"function {source_of(term).hash}" if callable(term) else term
