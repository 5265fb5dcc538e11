"""A hash of what a module and everything that it imports do, which comments, layout and messages do not change.

DVC hashes bytes, so rewording an error would cost hours of extraction and training. The `code` stage therefore writes
each stage's fingerprint to a file, and the stage depends on that file. A data file beside a module counts as part of
it, if it has the module's own name or the module names it.
"""

import ast
import hashlib
from pathlib import Path
from typing import NamedTuple

PACKAGES = ("sdrsic", "stages")
# This code says where files are and how a stage runs, and never what the stage computes. So fingerprints leave it out,
# as they do the packages' own __init__.py.
PLUMBING = ("sdrsic.runtime", "sdrsic.workspace")
MESSAGES = ("SdrsicError", "say", "log", "progress", "report_share", "wording")  # their arguments are only ever shown


class _Module(NamedTuple):
    tree: ast.AST  # without what cannot change a result
    digest: str
    imports: list[str]


class Code:
    """The source files of the packages in the folder ``root``. Each file is parsed once."""

    def __init__(self, root: Path = Path()) -> None:
        self._root = root
        self._modules: dict[str, _Module | None] = {}

    def fingerprint(self, module: str) -> str:
        """Return one hash of the module and of all that it imports."""
        return _hash(sorted((name, one.digest) for name, one in self.imported_by(module).items()))

    def imported_by(self, module: str) -> dict[str, _Module]:
        """Return, by name, the module and those that it may import, directly or not, even inside a function."""
        found, waiting = {}, [module]
        while waiting:
            name = waiting.pop()
            if name not in self._modules:
                self._modules[name] = self._parse(name)
            if name not in found and (one := self._modules[name]):
                found[name] = one
                waiting += one.imports
        return found

    def _parse(self, name: str) -> _Module | None:
        """Return None if the name stands for plumbing, for another package, or for a function or a class."""
        path = self._root.joinpath(*name.split("."))
        file = path / "__init__.py" if path.is_dir() else path.parent / f"{path.name}.py"
        # A class can differ from a module only in case, which some file systems ignore.
        if name.partition(".")[0] not in PACKAGES or _is_plumbing(name) or not name.islower() or not file.is_file():
            return None
        tree = _Essence().visit(ast.parse(file.read_bytes()))
        imports = [name.rpartition(".")[0]]  # importing a module runs its package's __init__.py
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                imports += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                imports += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
        texts = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
        tables = sorted(one for one in file.parent.glob("*.*") if one.name in texts or one.stem == file.stem)
        contents = [one.read_bytes().splitlines() for one in tables if one.suffix != ".py"]
        return _Module(tree, _hash([_plain(tree), contents]), imports)


def _is_plumbing(module: str) -> bool:
    return module in PACKAGES or ".".join(module.split(".")[:2]) in PLUMBING


def _hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


class _Essence(ast.NodeTransformer):
    """This transformer removes what cannot change a result."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if _is_text(node.value) or _is_message(node.value) else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        return node.func if _is_message(node) else self.generic_visit(node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        return ast.Raise(node.exc.func if isinstance(node.exc, ast.Call) else node.exc, None)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | None:
        return None if str(node.module).startswith(PLUMBING) else node

    def visit_If(self, node: ast.If) -> ast.AST | None:
        return None if getattr(node.test, "id", None) == "TYPE_CHECKING" else self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        """Drop the return type, and empty each text that is kept in a variable which only messages use."""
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
    """Return the tree as lists, without the empty fields and f-string pieces in which Python's versions differ."""
    if isinstance(node, ast.JoinedStr):
        return ["f", *(_plain(piece) for piece in node.values if getattr(piece, "value", None) != "")]
    if isinstance(node, ast.AST):
        fields = [(name, _plain(value)) for name, value in ast.iter_fields(node) if value not in (None, [])]
        return [type(node).__name__, *fields]
    return list(map(_plain, node)) if isinstance(node, list) else node
