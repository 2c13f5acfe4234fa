"""Hashes of what code does. Comments, docstrings, annotations and formatting do not count."""

import ast
import dis
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from braidseg.files import json_hash
from braidseg.targets import is_importable

OWN_NETWORKS = "braidseg.models"
MOST_FILES = 200  # in an installed package whose imports are followed; torch has thousands
PLAIN = (str, bytes, int, float, complex, type(None), Path, range)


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


@lru_cache(maxsize=512)
def _parsed(source: bytes) -> tuple[str, tuple[tuple[str, int, str], ...]]:
    """The behaviour as text, and each import as (module, level, name)."""
    tree = _Behaviour().visit(ast.parse(source))
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(alias.name, 0, "") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [(node.module or "", node.level, alias.name) for alias in node.names]
    on_top = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    tree.body = [node for node in tree.body if node not in on_top]
    names = sorted(
        f"{getattr(n, 'module', '')} {a.name} {a.asname}" for n in on_top for a in n.names
    )
    return "\n".join([*names, ast.unparse(tree)]), tuple(imports)


def files_hash(files: Iterable[Path]) -> str:
    return json_hash([_parsed(path.read_bytes())[0] for path in files])[:12]


def code_hash(things: Iterable[Any], with_lists: bool = True) -> str:
    """Of classes, functions or instances, and of all the user's code that they lead to.

    A callback's lists are where it notes what it sees, so for those `with_lists` is false.
    """
    reader = _Reader(with_lists)
    described = [reader.describe(thing) for thing in things]
    return json_hash([described, sorted(reader.modules.items())])[:12]


class _Reader:
    def __init__(self, with_lists: bool) -> None:
        self.with_lists = with_lists
        self.modules: dict[str, str] = {}
        self.visited: set[int] = set()

    def describe(self, thing: Any) -> Any:
        """A file is read whole. A notebook has none, so its objects are read from memory."""
        if isinstance(thing, PLAIN):
            return repr(thing)
        if isinstance(thing, list | dict | set) and not self.with_lists:
            return None
        if isinstance(thing, set | frozenset):
            return sorted(repr(self.describe(item)) for item in thing)
        if id(thing) in self.visited and not isinstance(thing, tuple):
            return "again"
        self.visited.add(id(thing))
        if isinstance(thing, list | tuple | dict):
            return [self.describe(i) for i in (thing.items() if isinstance(thing, dict) else thing)]
        if isinstance(thing, partial):
            return self.describe((thing.func, thing.args, tuple(thing.keywords.items())))
        if isinstance(thing, staticmethod | classmethod | property):
            return self.describe(thing.fget if isinstance(thing, property) else thing.__func__)
        if isinstance(thing, CodeType):
            constants = tuple(c for c in thing.co_consts if not isinstance(c, str))
            return [_instructions(thing), self.describe(constants)]
        if isinstance(thing, ModuleType):
            self._follow(thing.__name__, "")
            return thing.__name__
        if isinstance(thing, type | FunctionType):
            return self._definition(inspect.unwrap(thing))
        return self._instance(thing)

    def _definition(self, thing: Any) -> Any:
        name = f"{thing.__module__}.{thing.__qualname__}"
        if is_importable(name) or (
            thing.__module__ != "__main__" and _is_installed(_file_of(thing.__module__))
        ):
            self._follow(thing.__module__, thing.__module__.partition(".")[0])
            return name
        if isinstance(thing, type):
            members = [(k, v) for k, v in vars(thing).items() if callable(v) or k[:2] != "__"]
            return [thing.__name__, self.describe((thing.__bases__, *members))]
        reached = dict(inspect.getclosurevars(thing).nonlocals) | {
            key: thing.__globals__[key]
            for key in _names_in(thing.__code__)
            if key in thing.__globals__
        }
        defaults = thing.__defaults__, tuple((thing.__kwdefaults__ or {}).items())
        return self.describe(
            (thing.__code__, defaults, *sorted(reached.items(), key=lambda i: i[0]))
        )

    def _instance(self, thing: Any) -> Any:
        """By its class, and by the attributes that are named as its arguments."""
        if hasattr(thing, "tolist"):  # an array or a tensor
            return json_hash(thing.tolist())
        attributes = getattr(thing, "__dict__", {})
        arguments: list[str] = []
        for kind in type(thing).__mro__[:-1]:
            with suppress(ValueError, TypeError):
                arguments += inspect.signature(kind).parameters
        names = sorted(name for name in attributes if name.lstrip("_") in arguments)
        return self.describe((type(thing), *((name, attributes[name]) for name in names)))

    def _follow(self, module: str, package: str) -> None:
        """The user's modules, our networks, and an installed `package` that was named itself."""
        if module in self.modules or not (path := _file_of(module)):
            return
        is_named = module.partition(".")[0] == package
        if module.partition(".")[0] == "braidseg":
            if not module.startswith(f"{OWN_NETWORKS}."):
                return
        elif _is_installed(path) and not is_named:
            return
        text, imports = _parsed(path.read_bytes())
        self.modules[module] = json_hash(text)
        if _is_installed(path) and not _is_small(package):
            return
        parent = module if path.name == "__init__.py" else module.rpartition(".")[0]
        self._follow(module.rpartition(".")[0], package)
        for source, level, name in imports:
            with suppress(ImportError):
                source = importlib.util.resolve_name("." * level + source, parent)
                if source == OWN_NETWORKS:  # which imports every network, wanted or not
                    source = getattr(
                        getattr(sys.modules.get(source), name, None), "__module__", source
                    )
                self._follow(source, package)
                if source in self.modules and name:
                    self._follow(f"{source}.{name}", package)
                elif name and source not in sys.stdlib_module_names and not _file_of(source):
                    self._follow(f"{source}.{name}", package)  # a folder without __init__.py


def _instructions(code: CodeType) -> list[tuple[str, str]]:
    steps = (step for step in dis.get_instructions(code) if step.opname != "NOP")
    return [
        (
            s.opname,
            repr(s.argval) if isinstance(s.argval, PLAIN) and s.opcode not in dis.hasjrel else "",
        )
        for s in steps
    ]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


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
