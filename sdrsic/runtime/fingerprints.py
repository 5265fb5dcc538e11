"""A hash of what a folder of code does, which its comments, layout and messages do not change.

DVC hashes bytes, so rewording an error would cost hours of extraction and training. The `code` stage therefore writes
each folder's fingerprint to a file, and the other stages depend on those files.
"""

import ast
import hashlib
import sys
from functools import cache
from pathlib import Path

from sdrsic.runtime.files import WORK, sha256, write_text

PACKAGE = Path(__file__).parents[1]
FOLDERS = ("formats", "imagery", "data", "encoders", "metrics", "models", "topics", "decoding", "training")
MESSAGES = ("SdrsicError", "say", "log", "progress", "reach", "wording")  # their arguments are only ever shown


@cache
def fingerprint(folder: str, package: Path = PACKAGE) -> str:
    trees = {file.name: essence(file) for file in (package / folder).glob("*.py")}
    return hashlib.sha256(ascii([(name, _plain(trees[name])) for name in sorted(trees)]).encode()).hexdigest()


def remembered_fingerprint(folder: str) -> str:
    """Parsing takes a good part of a short stage, so a workspace keeps the result for as long as the bytes stay."""
    files = [Path(__file__), *sorted((PACKAGE / folder).glob("*.py"))]
    key = hashlib.sha256(ascii([(file.name, sha256(file)) for file in files]).encode()).hexdigest()
    path = WORK / "fingerprints" / key
    if not path.is_file():
        write_text(path, fingerprint(folder))
    return path.read_text(encoding="utf-8")


def essence(file: Path) -> ast.AST:
    return _Essence().visit(ast.parse(file.read_bytes()))


def imported_fingerprints() -> list[str]:
    """Those of the folders that this process has imported."""
    return [remembered_fingerprint(folder) for folder in FOLDERS if f"{PACKAGE.name}.{folder}" in sys.modules]


class _Essence(ast.NodeTransformer):
    """Removes what cannot change a result."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if _is_text(node.value) or _is_message(node.value) else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        return node.func if _is_message(node) else self.generic_visit(node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        return ast.Raise(node.exc.func if isinstance(node.exc, ast.Call) else node.exc, None)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | None:
        return None if node.module in ("sdrsic.runtime.errors", "sdrsic.runtime.progress") else node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        """Also empties each text that is kept in a variable which only messages use."""
        node.returns = None
        self.generic_visit(node)
        used = {name.id for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Load)}
        for step in ast.walk(node):
            match step:
                case ast.Assign([ast.Name(name)], value) if name not in used and _is_text(value):
                    step.value = ast.Constant("")
        return node


def _is_text(node: ast.expr) -> bool:
    if isinstance(node, ast.IfExp):
        return _is_text(node.body) and _is_text(node.orelse)
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def _is_message(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in MESSAGES


def _plain(node: object) -> object:
    """The tree as lists, without the empty fields and empty pieces of f-strings in which Python's versions differ."""
    if isinstance(node, ast.JoinedStr):
        return ["f", *(_plain(piece) for piece in node.values if getattr(piece, "value", None) != "")]
    if isinstance(node, ast.AST):
        fields = [(name, _plain(value)) for name, value in ast.iter_fields(node) if value not in (None, [])]
        return [type(node).__name__, *fields]
    return list(map(_plain, node)) if isinstance(node, list) else node
