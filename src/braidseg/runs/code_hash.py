"""Hashes of what code does. Comments, docstrings, annotations and formatting do not count."""

import ast
import dis
import importlib.util
import inspect
import sys
import sysconfig
from argparse import Namespace
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from braidseg.errors import say
from braidseg.files import json_hash
from braidseg.targets import is_importable

OWN_NETWORKS = "braidseg.models"
MOST_FILES = 200  # in an installed package whose imports are followed; torch has thousands
PLAIN = (str, bytes, int, float, complex, type(None), Path, range, Enum)
NOT_RUN = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")

_notes: dict[int, Any] = {}  # by id; holding each keeps its id from being used again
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


def code_hash(things: Iterable[Any], takes_notes: bool = False) -> str:
    """Of classes, functions or instances, and of all the user's code that they lead to.

    A callback `takes_notes`: what it puts into a list that began empty is no setting of it.
    """
    reader = _Reader(takes_notes)
    described = [reader.describe(thing) for thing in things]
    return json_hash([described, sorted(reader.modules.items())])[:12]


class _Reader:
    def __init__(self, takes_notes: bool) -> None:
        self.takes_notes = takes_notes
        self.modules: dict[str, str] = {}
        self.visited: dict[int, Any] = {}

    def describe(self, thing: Any) -> Any:
        """A file is read whole. A notebook has none, so its objects are read from memory."""
        if isinstance(thing, PLAIN):
            return repr(thing)
        if isinstance(thing, tuple):
            return [*map(self.describe, thing)]
        is_collection = isinstance(thing, list | dict | set)
        if self.takes_notes and is_collection and (not thing or id(thing) in _notes):
            _notes[id(thing)] = thing
            return None
        if isinstance(thing, set | frozenset):
            return sorted(repr(self.describe(item)) for item in thing)
        if id(thing) in self.visited:
            return f"again {[*self.visited].index(id(thing))}"
        self.visited[id(thing)] = thing
        if isinstance(thing, list | Mapping):
            return self.describe(tuple(thing.items() if isinstance(thing, Mapping) else thing))
        if isinstance(thing, partial):
            return self.describe((thing.func, thing.args, tuple(thing.keywords.items())))
        if isinstance(thing, MethodType):
            return self.describe((thing.__func__, thing.__self__))
        if isinstance(thing, staticmethod | classmethod | property):
            return self.describe(thing.fget if isinstance(thing, property) else thing.__func__)
        if isinstance(thing, CodeType):
            return self._code(thing)
        if isinstance(thing, ModuleType):
            self._follow(thing.__name__, "")
            return thing.__name__
        if wrapped := getattr(thing, "__dict__", {}).get("__wrapped__"):
            return [self._decorator(thing), self.describe(wrapped)]
        if isinstance(thing, type | FunctionType):
            return self._definition(thing)
        return self._instance(thing)

    def _decorator(self, wrapper: Any) -> Any:
        """It has taken the name of what it wraps, so only its globals tell where it is from."""
        home = getattr(wrapper, "__globals__", {}).get("__name__", "")
        self._follow(home, "")
        return self._function(wrapper) if home == "__main__" else home

    def _definition(self, thing: Any) -> Any:
        module, name = thing.__module__, f"{thing.__module__}.{thing.__qualname__}"
        if is_importable(name) or (module != "__main__" and _is_installed(_file_of(module))):
            self._follow(module, module.partition(".")[0])
            return [name, self.describe(_closure(thing))]
        if isinstance(thing, type):
            members = [(k, v) for k, v in vars(thing).items() if callable(v) or k[:2] != "__"]
            return [thing.__name__, self.describe((thing.__bases__, *members))]
        return self._function(thing)

    def _function(self, function: FunctionType) -> Any:
        steps = [*_steps_within(function.__code__)]
        read, written = (
            {step.argval for step in steps if step.opname in names}
            for names in (("LOAD_GLOBAL", "LOAD_NAME"), ("STORE_GLOBAL",))
        )
        reached = [(name, function.__globals__.get(name)) for name in sorted(read - written)]
        defaults = function.__defaults__, tuple((function.__kwdefaults__ or {}).items())
        return self.describe((function.__code__, defaults, _closure(function), *reached))

    def _code(self, code: CodeType) -> Any:
        """Without what formatting and docstrings move: offsets, and the order of constants."""
        steps = [s for s in dis.get_instructions(code) if s.opname not in ("NOP", "EXTENDED_ARG")]
        offsets, described, source = [step.offset for step in steps], [], ""
        for step in steps:
            value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
            if step.opcode in dis.hasjrel:
                value = bisect_left(offsets, value)
            elif step.opname == "IMPORT_NAME":
                self._follow(source := value, "")
            elif step.opname == "IMPORT_FROM":
                self._follow(f"{source}.{value}", "")
            described.append([step.opname, self.describe(value)])
        return described

    def _instance(self, thing: Any) -> Any:
        """By its class, and by the attributes that come from its arguments."""
        if hasattr(thing, "tolist"):  # an array or a tensor
            return json_hash(repr(thing.tolist()))
        if not hasattr(thing, "__dict__"):  # such as a dtype, or a function that is built in
            return repr(thing).partition(" at 0x")[0]
        attributes, kinds = vars(thing), type(thing).__mro__[:-1]
        settings = {name.lstrip("_") for kind in kinds for name in _settings_of(kind)}
        is_config = isinstance(thing, SimpleNamespace | Namespace)
        names = sorted(name for name in attributes if is_config or name.lstrip("_") in settings)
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
        text, imports = _parsed(_source_in_use(module, path))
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


def _closure(function: Any) -> tuple[Any, ...]:
    values = []
    for cell in function.__closure__ or () if isinstance(function, FunctionType) else ():
        with suppress(ValueError):  # it has no value yet
            values.append(cell.cell_contents)
    return tuple(values)


def _steps_within(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _steps_within(constant)


def _settings_of(kind: type) -> Iterator[str]:
    """The arguments of its `__init__`, and the attributes that this sets from them."""
    if not isinstance(initialise := inspect.unwrap(vars(kind).get("__init__", len)), FunctionType):
        return
    arguments, is_from_argument = [*inspect.signature(initialise).parameters][1:], False
    yield from arguments
    for step in dis.get_instructions(initialise):
        if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
            names = step.argval if isinstance(step.argval, tuple) else [step.argval]
            is_from_argument |= any(name in arguments for name in names)
        elif step.opname in ("STORE_ATTR", "POP_TOP"):  # a statement ends
            if is_from_argument and step.argval:
                yield step.argval
            is_from_argument = False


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
