"""The ``sdrsic`` command. Each command imports what it needs when it runs, so that help is instant."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from sdrsic.cli import caption, change, data, layers, pipeline, scores, search
from sdrsic.cli.map import draw_map, explore
from sdrsic.runtime.errors import exit_on_error
from sdrsic.runtime.release import VERSION

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(caption.caption)
app.command()(search.index)
app.command()(search.search)
app.command()(layers.find)
app.command()(layers.layers)
app.command()(layers.overview)
app.command()(change.change)
app.command("map")(draw_map)
app.command()(explore)
app.command()(pipeline.train)
app.command()(pipeline.init)
app.command()(data.add)
app.command()(data.audit)
app.command()(data.download)
app.command()(pipeline.preset)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(pipeline.repro)
app.command()(scores.score)
app.command()(scores.compare)


def _print_version(asked: bool) -> None:
    if asked:
        print(VERSION)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Caption, search and compare aerial and satellite images, and train the models that do it."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the locale cannot spell must not lose the results
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(100_000)  # searching torch for garbage, as it is imported and at the end, takes most of a second
    atexit.register(gc.freeze)
    with exit_on_error():
        app(prog_name="sdrsic")
