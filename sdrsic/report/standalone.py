"""Rendering an HTML page that holds its own styles and scripts. The report and the map both build on assets/base.*."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

ASSETS = Path(__file__).with_name("assets")


def render_page(
    template: Path,
    sheets: Sequence[Path],
    scripts: Sequence[Path],
    values: Mapping[str, object],
    library: str = "",
) -> str:
    """Return the page of a ``template`` that extends base.html, filled with the ``values``.

    Each of the ``scripts`` may use those before it, base.js, and the JavaScript whose text is ``library``.
    """
    environment = Environment(
        loader=FileSystemLoader([template.parent, ASSETS]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"count": "{:,}".format, "digest": _digest}
    style, script = _joined([ASSETS / "base.css", *sheets]), _joined([ASSETS / "base.js", *scripts])
    page = environment.get_template(template.name)
    return page.render(values, style=style, scripts=[library, script] if library else [script]) + "\n"


def _joined(files: Sequence[Path]) -> str:
    return "\n".join(file.read_text(encoding="utf-8") for file in files)


def _digest(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
