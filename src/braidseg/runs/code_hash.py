"""A hash of what classes, functions and instances do, wherever they were defined."""

import dis
import inspect
from argparse import Namespace
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from braidseg.files import json_hash
from braidseg.runs.source_hash import Modules, is_library
from braidseg.targets import is_importable, signature_of

PLAIN = (str, bytes, int, float, complex, type(None), Path, range, Enum)

_notes: dict[int, Any] = {}  # by id; holding each keeps its id from being used again


def code_hash(things: Iterable[Any], takes_notes: bool = False) -> str:
    """Of classes, functions or instances, and of all the user's code that they lead to.

    A callback `takes_notes`: what it puts into a list that began empty is no setting of it.
    """
    reader = _Reader(takes_notes)
    described = [reader.describe(thing) for thing in things]
    return json_hash([described, sorted(reader.modules.hashes.items())])[:12]


class _Reader:
    def __init__(self, takes_notes: bool) -> None:
        self.takes_notes = takes_notes
        self.modules = Modules()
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
            self.modules.follow(thing.__name__, "")
            return thing.__name__
        if wrapped := getattr(thing, "__dict__", {}).get("__wrapped__"):
            return [self._decorator(thing), self.describe(wrapped)]
        if isinstance(thing, type | FunctionType):
            return self._definition(thing)
        return self._instance(thing)

    def _decorator(self, wrapper: Any) -> Any:
        """It has taken the name of what it wraps, so only its globals tell where it is from."""
        home = getattr(wrapper, "__globals__", {}).get("__name__", "")
        self.modules.follow(home, "")
        return self._function(wrapper) if home == "__main__" else home

    def _definition(self, thing: Any) -> Any:
        module, name = thing.__module__, f"{thing.__module__}.{thing.__qualname__}"
        if is_importable(name) or (module != "__main__" and is_library(module)):
            self.modules.follow(module, module.partition(".")[0])
            return [name, self.describe(_closure(thing))]
        if isinstance(thing, type):
            own = {k: v for k, v in vars(thing).items() if k != "__annotate_func__"}
            members = [(k, v) for k, v in own.items() if callable(v) or k[:2] != "__"]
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
                self.modules.follow(source := value, "")
            elif step.opname == "IMPORT_FROM":
                self.modules.follow(f"{source}.{value}", "")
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
    arguments, is_from_argument = [*signature_of(initialise).parameters][1:], False
    yield from arguments
    for step in dis.get_instructions(initialise):
        if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
            names = step.argval if isinstance(step.argval, tuple) else [step.argval]
            is_from_argument |= any(name in arguments for name in names)
        elif step.opname in ("STORE_ATTR", "POP_TOP"):  # a statement ends
            if is_from_argument and step.argval:
                yield step.argval
            is_from_argument = False
