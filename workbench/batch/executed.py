"""An executed notebook that did not reach its end: where it stopped, and saying so inside it."""

from contextlib import suppress
from typing import Any

import nbformat
import papermill
from papermill.execute import ERROR_MARKER_TAG, raise_for_execution_errors


def read(content: bytes) -> Any:
    return nbformat.reads(content.decode(), as_version=4)


def cells_begun(notebook: Any) -> list[Any]:
    """List the code cells that were started. Their count is the last one's number, as in `In [3]`."""
    return [each for each in code_cells(notebook) if each.metadata.get("papermill", {}).get("start_time")]


def marked(content: bytes, reason: str) -> bytes:
    """Give the notebook papermill's banner, and the reason as the error of the cell that was running."""
    notebook = read(content)
    if not code_cells(notebook):
        return content
    notebook.cells = [x for x in notebook.cells if ERROR_MARKER_TAG not in x.metadata.get("tags", ())]
    begun = cells_begun(notebook) or code_cells(notebook)[:1]
    for cell in code_cells(notebook)[len(begun) :]:
        cell.metadata.setdefault("papermill", {})["status"] = "pending"
    last = begun[-1]
    last.execution_count = len(begun)
    last.metadata.setdefault("papermill", {}).update(status="failed", exception=True)
    last.outputs.append(nbformat.v4.new_output("error", ename="Stopped", evalue=reason, traceback=[reason]))
    # This adds the banner to the notebook in memory, and then raises.
    with suppress(papermill.PapermillExecutionError):
        raise_for_execution_errors(notebook, None)
    return str(nbformat.writes(notebook)).encode()


def code_cells(notebook: Any) -> list[Any]:
    return [each for each in notebook.cells if each.cell_type == "code" and each.source.strip()]
