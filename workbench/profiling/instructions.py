"""Reading SASS and AMDGCN: each instruction's pipe, and the width of its access to global memory."""

import re

_SASS = re.compile(r"^\s*/\*[0-9a-f]+\*/\s+(?:@!?U?P\w+\s+)?([A-Z][\w.]*)", re.MULTILINE)
_AMDGCN = re.compile(r"^\s+((?:[sv]|ds|global|buffer|flat|scratch)_\w+)", re.MULTILINE)

# The first match wins, and what none matches is integer and logic work.
_PIPES = {
    "tensor": r"[HIDBQ]G?MMA|UTC|v_s?mfma|v_wmma",
    "special": r"MUFU|F2[FI](\.|$)|I2F(\.|$)|FRND|FCHK|POPC|FLO|BREV|v_(rcp|rsq|sqrt|exp|log|sin|cos)_",
    "float64": r"D(ADD|MUL|FMA|SETP|MNMX)|v_\w+_f64",
    "fma": r"F(ADD|MUL|FMA)|H(ADD|MUL|FMA)2|IMAD|IDP|v_(pk_)?(add|sub|subrev|mul|fma|fmac|fmaak|fmamk|mad)_f",
    "memory": r"(LD|ST)(G|S|L|$|\.)|ATOM|RED(G|\.|$)|SHFL|CCTL|UTMA|ds_|global_|buffer_|flat_|scratch_",
    "control": r"BR[AXE]|BSSY|BSYNC|BAR|CALL|RET|EXIT|WARPSYNC|DEPBAR|s_(c?branch|wait|barrier|endpgm)",
    "uniform": r"U[A-Z]|R2UR|S2U?R|LDC|s_",
}
_PRODUCTS = {
    "wgmma": r"[HIBQ]GMMA",
    "mma": r"[HIDBQ]MMA",
    "tcgen05.mma": r"UTC\w*MMA",
    "mfma": r"v_s?mfma",
    "wmma": r"v_wmma",
}


def opcodes(listing: str) -> list[str]:
    """In order, without the padding."""
    found = _SASS.findall(listing) or _AMDGCN.findall(listing)
    return [each for each in found if each not in ("NOP", "s_nop", "s_code_end")]


def pipe(opcode: str) -> str:
    return next((name for name, pattern in _PIPES.items() if re.match(pattern, opcode)), "integer")


def product(opcode: str) -> str | None:
    """Give a tensor core's instruction the name that its manual uses."""
    return next((name for name, pattern in _PRODUCTS.items() if re.match(pattern, opcode)), None)


def access(opcode: str) -> tuple[str, int] | None:
    """For one of global memory, "load" or "store" with its bytes for each thread."""
    if match := re.match(r"(LD|ST)G(STS)?\b", opcode):
        bits = re.search(r"\.[US]?(8|16|64|128|256)\b", opcode)
        return "load" if match[1] == "LD" else "store", int(bits[1]) // 8 if bits else 4
    if match := re.match(r"(?:global|buffer|flat)_(load|store)_", opcode):
        if words := re.search(r"dword(?:x(\d))?", opcode):
            return match[1], 4 * int(words[1] or 1)
        bits = re.search(r"_[biu](\d+)", opcode)
        return match[1], int(bits[1]) // 8 if bits else 1 if "byte" in opcode else 2
    return None
