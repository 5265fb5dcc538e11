"""A hash of what a module and everything that it imports do, which comments, layout and messages do not change.

DVC hashes bytes, so rewording an error would cost hours of extraction and training. The `code` stage therefore writes
each stage's fingerprint to a file, and the stage depends on that file.
"""

import ast
import hashlib
from pathlib import Path

PACKAGES = ("sdrsic", "stages")
# This code says where files are and how a stage runs, and never what the stage computes. So fingerprints leave it out,
# as they do the packages' own __init__.py.
PLUMBING = ("sdrsic.runtime", "sdrsic.workspace")
MESSAGES = ("SdrsicError", "say", "log", "progress", "reach", "wording")  # their arguments are only ever shown


class Code:
    """The source files of the packages in the folder ``root``. Each file is parsed once."""

    def __init__(self, root: Path = Path()) -> None:
        self._root = root
        self._trees: dict[str, ast.AST] = {}
        self._hashes: dict[str, str] = {}

    def fingerprint(self, module: str) -> str:
        """Return one hash of the module and of all that it imports."""
        names = sorted(self.imported_by(module))
        self._hashes |= {name: _hash(_plain(self.essence(name))) for name in names if name not in self._hashes}
        return _hash([(name, self._hashes[name]) for name in names])

    def imported_by(self, module: str) -> set[str]:
        """Return the module and those that it may import, directly or not, even inside a function."""
        found, waiting = set(), [module]
        while waiting:
            name = waiting.pop()
            if name in found or name.partition(".")[0] not in PACKAGES or _is_plumbing(name) or not self._file(name):
                continue
            found.add(name)
            waiting.append(name.rpartition(".")[0])  # importing a module runs its package's __init__.py
            for node in ast.walk(self.essence(name)):
                if isinstance(node, ast.Import):
                    waiting += [alias.name for alias in node.names]
                elif isinstance(node, ast.ImportFrom):
                    waiting += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
        return found

    def essence(self, module: str) -> ast.AST:
        """Return the module's syntax tree, without what cannot change a result."""
        if module not in self._trees:
            (file,) = self._file(module)
            self._trees[module] = _Essence().visit(ast.parse(file.read_bytes()))
        return self._trees[module]

    def _file(self, module: str) -> list[Path]:
        """Return the module's file, or nothing for a function or a class. Case counts, even where files ignore it."""
        path = self._root.joinpath(*module.split("."))
        files = [path.with_suffix(".py"), path / "__init__.py"]
        return [file for file in files if module.islower() and file.is_file()]


def _is_plumbing(module: str) -> bool:
    return module in PACKAGES or ".".join(module.split(".")[:2]) in PLUMBING


def _hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


class _Essence(ast.NodeTransformer):
    """Removes what cannot change a result."""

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
