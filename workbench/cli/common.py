"""The options and the handling of errors that commands share."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

FOLDER = click.Path(file_okay=False, path_type=Path)
LOGS = click.option("--logs", type=FOLDER, default="logs", show_default=True, help="The log folder.")
DEVICE = click.option("--device", default="auto", help="cpu or cuda:N. By default the GPU if there is one.")


@contextmanager
def bad_input_exits() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)


class Number(click.FloatRange):
    """click's own range lets NaN through, which then passes every comparison with it."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def is_default(option: str) -> bool:
    return click.get_current_context().get_parameter_source(option) == click.core.ParameterSource.DEFAULT
