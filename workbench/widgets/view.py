"""Every widget shows controls above a plot and some HTML, and can show the same without the controls."""

import base64
from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import ipywidgets as widgets
from IPython import get_ipython

from workbench.errors import BadInput
from workbench.reporting.plots.style import Plot
from workbench.reporting.tables.display import NO_MATH

_WIDTH = "250px"  # Three fit in a row beside JupyterLab's file browser, in a window of 1,280 pixels.


class View:
    """`controls` has its inputs by name, so that code can set them too."""

    def __init__(self, rows: Sequence[dict[str, Any]]) -> None:
        self.controls = {name: control for row in rows for name, control in row.items()}
        self.image = widgets.Image(
            format="png",
            layout={"max_width": "100%", "object_fit": "contain", "align_self": "flex-start", "margin": "0"},
        )
        self.text = widgets.HTML(layout={"margin": "0"})
        self.text.add_class("jp-RenderedHTMLCommon")
        self._acting = False
        for name, control in self.controls.items():
            control.description = control.description or name
            control.layout.width = control.layout.width or (
                None if isinstance(control, widgets.Button) else _WIDTH
            )
        boxes = [widgets.HBox(list(row.values()), layout={"flex_flow": "row wrap"}) for row in rows]
        self.widget = widgets.VBox([*boxes, self.image, self.text])

    def show(self, plot: Plot | None, html: str) -> None:
        self.image.value = plot.png() if plot else b""
        self.image.layout.display = None if plot else "none"
        self.text.value = html

    def on_change(self, names: Sequence[str], action: Callable[[], None]) -> None:
        for name in names:
            control = self.controls[name]
            if isinstance(control, widgets.Button):
                control.on_click(lambda _: self._guarded(action))
            else:
                control.observe(lambda _: self._guarded(action), "value")

    def _guarded(self, action: Callable[[], None]) -> None:
        """Show an action's error, which would otherwise go to a console that nobody has open."""
        if self._acting:  # A control that an action sets starts no further action.
            return
        self._acting = True
        try:
            action()
        except KeyboardInterrupt:
            self.show(None, paragraph("Stopped. Nothing was kept."))
        except BadInput as error:
            self.show(None, paragraph(f"That cannot be done: {error}."))
        except Exception as error:
            self.show(None, preformatted(f"{type(error).__name__}: {error}"))
        finally:
            self._acting = False

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        picture = base64.b64encode(self.image.value).decode()
        chosen = [
            f"{name}: {each.value}"
            for name, each in self.controls.items()
            if getattr(each, "value", "") != "" and each.layout.display != "none"
        ]
        image = f'<img alt="plot" src="data:image/png;base64,{picture}">' * bool(picture)
        static = {
            "text/html": f"<p>{escape('; '.join(chosen))}</p>{image}{self.text.value}",
            "text/plain": "; ".join(chosen),
        }
        # Under papermill nobody can answer a prompt, or move a control.
        attended = getattr(getattr(get_ipython(), "kernel", None), "_allow_stdin", False)
        return {**self.widget._repr_mimebundle_(), **static} if attended else static


def paragraph(text: str) -> str:
    return f'<p class="{NO_MATH}" style="line-height:1.4;margin:0.5em 0">{escape(text)}</p>'


def preformatted(text: str) -> str:
    return f'<pre class="{NO_MATH}" style="line-height:1.3">{escape(text)}</pre>'


def offer(control: Any, options: Sequence[Any]) -> None:
    """Give a control new options. It keeps its value if that is among them, and otherwise takes the first."""
    if control.options != tuple(options):
        value, control.options = control.value, tuple(options)
        control.value = value if value in options else options[0]
