"""Which code a function can reach, found by reading the source, so that nothing heavy is imported.

It follows names from one top-level definition to the next. Whole modules would be too coarse, since a recipe
imports nearly all of them. A class counts with all its methods; comments, docstrings and layout do not count.
"""

import ast
import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import turncue

_FLOWS = __name__.partition(".")[0]
_OURS = (turncue.__name__, _FLOWS)
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class _Module(NamedTuple):
    folder: Path
    definitions: dict[str, list[ast.stmt]]
    imports: dict[str, str]  # the dotted name that each local one stands for
    effects: list[ast.stmt]  # what else it does when imported, such as filling a table


def code_digest(work: Callable[..., Any], run_class: type) -> str:
    """The same wherever the code is installed. `run.name` is taken for a member of `run_class`."""
    return hashlib.sha256("".join(sorted(_reach(work, run_class).digests)).encode()).hexdigest()[:12]


def reached_folders(work: Callable[..., Any], run_class: type) -> list[Path]:
    """The subpackages that hold that code."""
    parts = {tuple(module.split(".")[:2]) for module in _reach(work, run_class).modules if "." in module}
    files = (_sources(package)[f"{package}.{name}"] for package, name in sorted(parts))
    return [file.parent if file.stem == "__init__" else file for file in files]


def _reach(work: Callable[..., Any], run_class: type) -> "_Reach":
    reach = _Reach(f"{run_class.__module__}.{run_class.__name__}")
    for function in _functions(work):
        if function.__qualname__.startswith("<lambda>"):
            reach.follow(function.__module__)  # no name leads to it
        reach.follow(f"{function.__module__}.{function.__qualname__}")
    return reach


def _functions(work: Any) -> Iterator[Any]:
    if isinstance(work, partial):
        for part in (work.func, *work.args, *work.keywords.values()):
            yield from _functions(part)
    elif hasattr(work, "__code__"):
        yield work


class _Reach:
    def __init__(self, run_class: str) -> None:
        self.digests, self.modules = set[str](), set[str]()
        self._run_class, self._seen = run_class, set[object]()

    def follow(self, dotted: str) -> None:
        """A module, or a name in one, with any attributes after it."""
        if dotted in self._seen:
            return
        self._seen.add(dotted)
        name, *rest = dotted.split(".")
        if name not in _OURS:
            self.digests.add(dotted)
            return
        while rest and f"{name}.{rest[0]}" in _sources(name.partition(".")[0]):
            name += f".{rest.pop(0)}"
        self.modules.add(name)
        module = _parsed(name)
        reached = list(module.effects)
        for wanted in rest[:1] or module.definitions:
            if wanted in module.imports:
                self.follow(".".join([module.imports[wanted], *rest[1:]]))
            reached += module.definitions.get(wanted, [])
        if f"{name}.{''.join(rest[:1])}" == self._run_class and len(rest) > 1:
            reached = [node for node in getattr(reached[-1], "body", []) if rest[1] in _names_defined(node)]
        for node in reached:
            if node not in self._seen:
                self._seen.add(node)
                self.digests.add(_digest(node))
                for reference in self._references(node, name, module.imports | _imports(node), frozenset()):
                    self.follow(reference)

    def _references(self, node: ast.AST, at: str, imports: dict[str, str], local: frozenset[str]) -> Iterator[str]:
        if isinstance(node, _Function | ast.Lambda):
            local |= {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)} - _defaults(node.args)
        if names := _dotted(node):
            # Other objects that are handed in are known by their annotations.
            if "run" in names[:-1]:
                yield f"{self._run_class}.{names[names.index('run') + 1]}"
            if names[0] == "self" and len(names) > 1 and self._run_class.rpartition(".")[0] == at:
                yield f"{self._run_class}.{names[1]}"
            if names[0] in imports and names[0] not in local:
                yield ".".join([imports[names[0]], *names[1:]])
            if names[0] in _parsed(at).definitions and names[0] not in local:
                yield f"{at}.{names[0]}"
            return
        if isinstance(node, ast.Constant) and node.value in (files := _data_files(_parsed(at).folder)):
            self.digests.add(hashlib.sha256(files[node.value].read_bytes()).hexdigest())
        annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
        for child in ast.iter_child_nodes(node):
            for reference in self._references(child, at, imports, local):
                # The flows' own types lead to the whole recipe, of which a stage's settings name what counts.
                if child is not annotation or not reference.startswith(f"{_FLOWS}."):
                    yield reference


@cache
def _sources(package: str) -> dict[str, Path]:
    """The file of each of its modules."""
    spec = find_spec(package)
    assert spec and spec.origin
    root = Path(spec.origin).parent
    return {
        ".".join([package, *file.relative_to(root).with_suffix("").parts]).removesuffix(".__init__"): file
        for file in root.rglob("*.py")
    }


@cache
def _data_files(folder: Path) -> dict[object, Path]:
    return {file.name: file for file in folder.iterdir() if file.is_file() and file.suffix != ".py"}


@cache
def _parsed(dotted: str) -> _Module:
    source = _sources(dotted.partition(".")[0])[dotted]
    module = _Module(source.parent, defaultdict(list), {}, [])
    for node in _without_docstring(ast.parse(source.read_bytes()).body):
        names = _names_defined(node)
        for name in names:
            module.definitions[name].append(node)
        if not names:
            module.imports.update(_imports(node))
        is_import = isinstance(node, ast.Import | ast.ImportFrom)
        is_for_types = isinstance(node, ast.If) and _dotted(node.test) == ["TYPE_CHECKING"]
        if not (names or is_import or is_for_types) or _may_register(node, module):
            module.effects.append(node)
    return module


def _may_register(node: ast.stmt, module: _Module) -> bool:
    """A decorator of our own may put a definition in a table, where nothing names it."""
    decorators = (getattr(decorator, "func", decorator) for decorator in getattr(node, "decorator_list", []))
    return any(
        name in module.definitions or module.imports.get(name, "").partition(".")[0] in _OURS
        for decorator in decorators
        for name in _dotted(decorator)[:1]
    )


def _names_defined(node: ast.stmt) -> list[str]:
    if isinstance(node, _Function | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        parts = (part for target in targets for part in ast.walk(target))
        return [part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)]
    return []


def _imports(node: ast.AST) -> dict[str, str]:
    found: dict[str, str] = {}
    for part in ast.walk(node):
        if isinstance(part, ast.ImportFrom):
            found |= {alias.asname or alias.name: f"{part.module}.{alias.name}" for alias in part.names}
        elif isinstance(part, ast.Import):
            for alias in part.names:
                package = alias.name.partition(".")[0]
                found[alias.asname or package] = alias.name if alias.asname else package
    return found


def _defaults(arguments: ast.arguments) -> set[str]:
    """In `f(rate=rate)` the second is the module's."""
    return {part.id for part in ast.walk(arguments) if isinstance(part, ast.Name)}


def _dotted(node: ast.AST) -> list[str]:
    """The parts of `a.b.c`, or none if the node is anything else."""
    if isinstance(node, ast.Attribute) and (owner := _dotted(node.value)):
        return [*owner, node.attr]
    return [node.id] if isinstance(node, ast.Name) else []


def _without_docstring(nodes: list[Any]) -> list[Any]:
    return [node for node in nodes if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))]


@cache
def _digest(node: ast.AST) -> str:
    def plain(part: Any) -> Any:
        # Unlike `ast.dump`, this leaves out the empty fields that differ between versions of Python.
        if isinstance(part, ast.AST):
            fields = {name: plain(value) for name, value in ast.iter_fields(part) if value not in (None, [])}
            return [type(part).__name__, fields]
        return list(map(plain, _without_docstring(part))) if isinstance(part, list) else ascii(part)

    return hashlib.sha256(json.dumps(plain(node), sort_keys=True).encode()).hexdigest()
