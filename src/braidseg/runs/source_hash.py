"""Hashes of source files, without their comments, docstrings, annotations and formatting."""

import ast
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from braidseg.errors import say
from braidseg.files import json_hash

OWN_NETWORKS = "braidseg.models"
MOST_FILES = 200  # in an installed package whose imports are followed; torch has thousands
NOT_RUN = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")

_imported: dict[str, tuple[Any, list[CodeType], bytes]] = {}  # a module's spec, code and source


class _Behaviour(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        is_message = isinstance(node.value, ast.Call) and ast.unparse(node.value.func) == "say"
        return None if isinstance(node.value, ast.Constant) or is_message else node

    def visit_Pass(self, node: ast.Pass) -> None:
        return None

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        return ast.Raise()

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> Any:
        if ast.unparse(node.test) in NOT_RUN:
            node.body = []
        return self.generic_visit(node) if node.body or node.orelse else None

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return node.value and ast.copy_location(ast.Assign([node.target], node.value), node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        # In a dataclass or a NamedTuple, it is an annotation that makes a field.
        fields = [ast.unparse(n.target) for n in node.body if isinstance(n, ast.AnnAssign)]
        self.generic_visit(node)
        if node.decorator_list or "NamedTuple" in map(ast.unparse, node.bases):
            node.body.append(ast.Expr(ast.Constant(" ".join(fields))))
        return node


@lru_cache(maxsize=512)
def _parsed(source: bytes) -> tuple[str, tuple[tuple[str, int, str], ...]]:
    """The behaviour as text, and each import as (module, level, name)."""
    tree = ast.parse(source)
    mentioned = _names(tree)
    tree = _Behaviour().visit(tree)
    idle = mentioned - _names(tree) | {"annotations"}  # imported only for what does not count
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(alias.name, 0, "") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [(node.module or "", node.level, alias.name) for alias in node.names]
    on_top = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    tree.body = [node for node in tree.body if node not in on_top]
    names = sorted(
        f"{getattr(node, 'module', '')} {alias.name} {alias.asname}"
        for node in on_top
        for alias in node.names
        if (alias.asname or alias.name) not in idle
    )
    return "\n".join([*names, ast.unparse(tree)]), tuple(imports)


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def files_hash(files: Iterable[Path]) -> str:
    return json_hash([_parsed(path.read_bytes())[0] for path in files])[:12]


class Modules:
    """The hash of each module that has been reached, by name."""

    def __init__(self) -> None:
        self.hashes: dict[str, str] = {}

    def follow(self, module: str, package: str) -> None:
        """The user's modules, our networks, and an installed `package` that was named itself."""
        if module in self.hashes or not (path := _file_of(module)):
            return
        is_named = module.partition(".")[0] == package
        if module.partition(".")[0] == "braidseg":
            if not module.startswith(f"{OWN_NETWORKS}."):
                return
        elif _is_installed(path) and not is_named:
            return
        text, imports = _parsed(_source_in_use(module, path))
        self.hashes[module] = json_hash(text)
        if _is_installed(path) and not _is_small(package):
            return
        parent = module if path.name == "__init__.py" else module.rpartition(".")[0]
        self.follow(module.rpartition(".")[0], package)
        for source, level, name in imports:
            with suppress(ImportError):
                source = importlib.util.resolve_name("." * level + source, parent)
                if source == OWN_NETWORKS:  # which imports every network, wanted or not
                    source = getattr(
                        getattr(sys.modules.get(source), name, None), "__module__", source
                    )
                self.follow(source, package)
                if source in self.hashes and name:
                    self.follow(f"{source}.{name}", package)
                elif name and source not in sys.stdlib_module_names and not _file_of(source):
                    self.follow(f"{source}.{name}", package)  # a folder without __init__.py


def is_library(module: str) -> bool:
    return _is_installed(_file_of(module))


def _source_in_use(name: str, path: Path) -> bytes:
    """A file that is edited during a sweep, or beside a notebook, still runs as it was imported."""
    source = path.read_bytes()
    if not (module := sys.modules.get(name)):
        return source
    # A reload gives a new spec. IPython's autoreload may only replace functions' code.
    owners = [module, *(value for value in vars(module).values() if type(value) is type)]
    members = (member for owner in owners for member in vars(owner).values())
    code = [m.__code__ for m in members if type(m) is FunctionType and m.__module__ == name]
    spec, known_code, known = _imported.get(name, (None, None, source))
    if spec is not module.__spec__ or known_code != code:
        _imported[name] = module.__spec__, code, source
        return source
    with suppress(SyntaxError):  # it may be half written
        if _parsed(known) == _parsed(source):
            return known
    say(
        f"Warning: {path} has changed since it was imported, and the earlier code is used. "
        "For the new code, use importlib.reload or start Python again."
    )
    return known


def _file_of(module: str) -> Path | None:
    """Without importing the module, or any package that is not imported yet."""
    if not module or module == "__main__":
        return None
    if loaded := sys.modules.get(module):
        file = getattr(loaded, "__file__", None)
    else:
        top, *rest = module.split(".")
        with suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(top)
            for folder in (spec.submodule_search_locations or ()) if spec and rest else ():
                place = Path(folder, *rest)
                return next(
                    (p for p in (place / "__init__.py", place.with_suffix(".py")) if p.is_file()),
                    None,
                )
            return (
                Path(str(spec.origin))
                if spec and not rest and str(spec.origin).endswith(".py")
                else None
            )
        return None
    return Path(file) if file and file.endswith(".py") and Path(file).is_file() else None


def _is_installed(path: Path | None) -> bool:
    if path is None:
        return True
    in_library = path.is_relative_to(sysconfig.get_path("stdlib"))
    return in_library or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


@lru_cache
def _is_small(package: str) -> bool:
    path = _file_of(package)
    if path is None or path.name != "__init__.py":
        return path is not None
    return sum(1 for _ in path.parent.rglob("*.py")) <= MOST_FILES
