"""A verdict as a notebook shows it."""

import base64
import linecache
from collections.abc import Sequence
from html import escape
from typing import Any

from workbench.provenance.refresh import name_of_line

_CONTEXT = 4
_MARK = "background: rgba(213, 94, 0, 0.25)"


def html(status: str, detail: str, png: bytes | None, suspects: Sequence[Any], call: Any) -> str:
    parts = [f'<p style="white-space: pre-wrap"><b>{escape(status)}</b>: {escape(detail)}</p>']
    if png:
        parts.append(
            f'<img alt="Where it is wrong" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
        )
    for file in dict.fromkeys(each.file for each in suspects):
        reasons = {
            each.line: f"{place + 1}. {each.reason}"
            for place, each in enumerate(suspects)
            if each.file == file
        }
        numbers = sorted({n for line in reasons for n in range(max(1, line - _CONTEXT), line + _CONTEXT + 1)})
        lines = []
        for n in (each for each in numbers if linecache.getline(file, each)):
            text = escape(f"{n:4}  {linecache.getline(file, n).rstrip()}")
            lines.append(
                f'<span style="{_MARK}">{text}</span>  <i># {escape(reasons[n])}</i>'
                if n in reasons
                else text
            )
        title = escape(name_of_line(file, next(iter(reasons))))
        parts.append(f"<p>The suspects, from {title}:</p><pre>" + "\n".join(lines) + "</pre>")
    if call is not None:
        parts.append(f"<p>The failing call is <code>{escape(repr(call))}</code></p>")
    return "".join(parts)
