"""Lists the public surface of the installed Tensorbus, as one fact on each line.

A later release must keep every fact. A line with "requires" is the opposite, a demand on the caller: it may
be dropped, and nothing that was released may gain one.
"""

import ast
import contextlib
import dataclasses
import enum
import functools
import importlib
import inspect
import json
import pkgutil
import re
import sys
import textwrap
from importlib.metadata import entry_points
from pathlib import Path
from unittest.mock import Mock

import click
from click.testing import CliRunner

import tensorbus
from tensorbus._cli import main

REQUIRES = " requires "

MODULES = [
    "tensorbus",
    "tensorbus.errors",
    "tensorbus.onnx_backend",
    "tensorbus.plugin",
    "tensorbus.testing",
    "tensorbus_ascend_sim",
    "tensorbus_ascend_sim.acl",
    "tensorbus_ascend_sim.acl.mdl",
    "tensorbus_ascend_sim.acl.rt",
    "tensorbus_ascend_sim.acl.sim",
    "tensorbus_ascend_sim.acl.util",
    "tensorbus_gna_sim",
]
# Only Tensorbus makes these, from its own internals, so their constructors are not promised.
HANDED_OUT = {"ArmedFault", "ConformanceReport", "Model", "State"}
SPECIAL_METHODS = [
    f"__{name}__" for name in ("bool", "call", "contains", "enter", "exit", "getitem", "iter", "len")
]
RESULT_DEPTH = 3  # as in read_om(...).description.inputs[0].name


def surface():
    """The facts, sorted."""
    facts = {*PythonNames().facts(), *hooks(), *commands(main), *manager_commands(), *routes()}
    return sorted({*facts, *config_keys(), *load_keywords(), *pytest_plugins(), *variables()})


def breaks(released, current):
    """What a program written for the `released` facts would stumble over in the `current` ones."""
    released, current = set(released), set(current)
    gone = [fact for fact in released - current if REQUIRES not in fact]
    new = [fact for fact in current - released if REQUIRES in fact and fact.split(REQUIRES)[0] in released]
    return sorted([*(f"gone: {fact}" for fact in gone), *(f"new demand: {fact}" for fact in new)])


class PythonNames:
    """The exported names, and the unexported classes that they hand out, such as that of `Runtime.models`."""

    def __init__(self):
        self.exported = {}
        for module in map(importlib.import_module, MODULES):
            own = [name for name, item in vars(module).items() if is_ours(item) and name[0] != "_"]
            for name in getattr(module, "__all__", own):
                self.exported[f"{module.__name__}.{name}"] = getattr(module, name)
        self.classes = {item for item in self.exported.values() if inspect.isclass(item)}

    def facts(self):
        first_paths = {}
        for path, item in self.exported.items():
            yield path
            if inspect.isclass(item) and first_paths.setdefault(item, path) != path:
                yield f"{path} is {first_paths[item]}"
            elif inspect.isclass(item) and is_ours(item):
                yield from self.exported_class(path, item)
            elif inspect.isroutine(item) and is_ours(item):
                yield from self.function(path, item, RESULT_DEPTH)
            elif isinstance(item, int | str):
                yield f"{path} = {item!r}"

    def exported_class(self, path, cls):
        for base in cls.__mro__[1:]:
            if base in self.classes or base.__module__ == "builtins":
                yield f"{path} is a {base.__name__}"
        for name in getattr(cls, "__abstractmethods__", ()):
            yield f"{path}{REQUIRES}the method {name}"
        made_here = is_ours(cls.__init__) or dataclasses.is_dataclass(cls) or hasattr(cls, "_fields")
        if made_here and cls.__name__ not in HANDED_OUT:
            yield from parameters(path, inspect.signature(cls).parameters.values())
        yield from self.members(path, cls, RESULT_DEPTH)

    def members(self, path, cls, depth):
        for name, (owner, hint) in declared_members(cls).items():
            where, member = f"{path}.{name}", inspect.getattr_static(cls, name, None)
            yield where
            if isinstance(member, staticmethod | classmethod):
                yield f"{where} needs no instance"
                yield from self.function(where, getattr(cls, name), depth)
            elif inspect.isfunction(member):
                yield from self.function(where, member.__get__(object()), depth)
            elif isinstance(member, enum.Enum):
                yield f"{where} = {member.value!r}"
            else:
                yield f"{where} is an attribute"
                if getter := getattr(member, "fget", None) or getattr(member, "func", None):
                    hint = inspect.signature(getter).return_annotation
                yield from self.results(where, hint, owner.__module__, depth)

    def function(self, path, function, depth):
        signature = inspect.signature(function)
        yield f"{path} is callable"
        yield from parameters(path, signature.parameters.values())
        module = inspect.unwrap(function).__module__
        yield from self.results(f"{path}()", signature.return_annotation, module, depth)

    def results(self, path, hint, module, depth):
        """Classes are known by the way to them, so that they may be renamed and moved."""
        for name in re.findall(r"\b[A-Z]\w+", str(hint)) if depth else ():
            cls = class_named(name, module)
            if inspect.isclass(cls) and is_ours(cls) and cls not in self.classes:
                yield from self.members(path, cls, depth - 1)


def is_ours(item):
    return str(getattr(item, "__module__", "")).startswith("tensorbus")


def class_named(name, module):
    """What a name in an annotation means, even if `module` imports it only for the type checker."""
    if hasattr(sys.modules[module], name):
        return getattr(sys.modules[module], name)
    for node in ast.walk(ast.parse(inspect.getsource(sys.modules[module]))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tensorbus"):
            for alias in node.names:
                if name == (alias.asname or alias.name):
                    return getattr(importlib.import_module(node.module), alias.name)
    return None


def declared_members(cls):
    """Each public member, with the class that declares it and the text that tells its type."""
    members = {}
    for owner in filter(is_ours, reversed(cls.__mro__)):
        hints = dict.fromkeys(vars(owner), "") | assigned_in_init(owner) | inspect.get_annotations(owner)
        members |= {name: (owner, hint) for name, hint in hints.items()}
    return {name: found for name, found in members.items() if name[0] != "_" or name in SPECIAL_METHODS}


def assigned_in_init(cls):
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(vars(cls)["__init__"])))
    except (KeyError, OSError, TypeError):  # it has none, or a generated one
        return {}
    assigned = {}
    for node in ast.walk(tree):
        match node:
            case ast.AnnAssign(target=target, annotation=hint):
                targets = [target]
            case ast.Assign(targets=targets, value=value):
                hint = value.func if isinstance(value, ast.Call) else ast.Constant(None)
            case _:
                continue
        for target in (part for whole in targets for part in getattr(whole, "elts", [whole])):
            if isinstance(target, ast.Attribute) and ast.unparse(target.value) == "self":
                assigned[target.attr] = ast.unparse(hint)
    return assigned


def parameters(path, listed):
    for position, parameter in enumerate(listed):
        name, kind, default = parameter.name, parameter.kind, parameter.default
        if kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{path} takes any {'arguments' if kind == parameter.VAR_POSITIONAL else 'keywords'}"
            continue
        if kind != parameter.KEYWORD_ONLY:
            yield f"{path} takes {name} at position {position}"
        if kind != parameter.POSITIONAL_ONLY:
            yield f"{path} takes {name} by keyword"
        if default is parameter.empty:
            yield f"{path}{REQUIRES}{name}"
        else:
            yield f"{path} takes {name} with default {literal(default)}"


def literal(value):
    """A default as text that is the same in every process, and on every version of Python."""
    if isinstance(value, set | frozenset):
        return repr(sorted(value))
    return repr(value) if isinstance(value, int | float | str | bytes | tuple | None) else "<object>"


def hooks():
    package = importlib.import_module("tensorbus._contract.hooks")
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        for name, function in vars(importlib.import_module(found.name)).items():
            if inspect.isfunction(function) and hasattr(function, "tensorbus_spec"):
                yield f"hook {name} has firstresult={function.tensorbus_spec['firstresult']}"
                yield from (f"hook {name} gives {given}" for given in inspect.signature(function).parameters)


def commands(command, path="command tensorbus"):
    yield path
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    for parameter in command.params:
        is_argument = parameter in arguments
        names = [f"argument {arguments.index(parameter)}"] if is_argument else parameter.opts
        for name in (*names, *parameter.secondary_opts):
            yield f"{path} {name} takes {'no value' if getattr(parameter, 'is_flag', False) else 'a value'}"
            if parameter.multiple or parameter.nargs < 0:
                yield f"{path} {name} repeats"
            if parameter.required:
                yield f"{path}{REQUIRES}{name}"
            if isinstance(parameter.default, int | float | str) and parameter.default is not False:
                yield f"{path} {name} has default {parameter.default!r}"
            yield from (f"{path} {name} may be {choice}" for choice in getattr(parameter.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def manager_commands():
    with tensorbus.Runtime() as runtime:
        try:
            runtime.models.command("?")
        except tensorbus.InvalidParameterError as error:
            for name in re.findall(r"\w+", str(error).partition("There are:")[2]):
                yield f"manager command {name}"


def routes():
    from tensorbus._serve.app import make_app

    for route in make_app(Mock(), Mock()).routes:
        yield from (f"route {method} {route.path}" for method in route.methods)


@functools.cache
def config_schema():
    return json.loads(CliRunner().invoke(main, ["schema"], catch_exceptions=False).stdout)


def config_keys(schema=None, path="config"):
    schema = config_schema() if schema is None else schema
    yield path
    if "type" in schema:
        yield f"{path} may be of type {schema['type']}"
    if schema.get("default") is not None and "properties" not in schema:
        yield f"{path} has default {json.dumps(schema['default'])}"
    yield from (f"{path} may be {json.dumps(choice)}" for choice in schema.get("enum", ()))
    yield from (f"{path}{REQUIRES}{key}" for key in schema.get("required", ()))
    inner = [(member, path) for member in schema.get("anyOf", ())]
    inner += [(value, f"{path}.{key}") for key, value in schema.get("properties", {}).items()]
    inner += [(item, f"{path}[{index}]") for index, item in enumerate(schema.get("prefixItems", ()))]
    inner += [(schema.get("items"), f"{path}[]"), (schema.get("additionalProperties"), f"{path}.*")]
    for part, where in inner:
        if isinstance(part, dict):
            yield from config_keys(part, where)


def load_keywords():
    """The config keys that `load` and `compile` take among their `**settings`."""

    def is_taken(key):
        with contextlib.suppress(tensorbus.ModelError), tensorbus.Runtime() as runtime:
            try:
                runtime.compile(b"no model", **{key: object()})
            except tensorbus.ConfigError as error:
                return "unknown key" not in str(error)
        return True

    assert not is_taken("no_such_key")
    named = inspect.signature(tensorbus.load).parameters
    for key in config_schema()["properties"]:
        if key not in named and is_taken(key):
            yield f"tensorbus.load takes {key} by keyword"


def pytest_plugins():
    for point in entry_points(group="pytest11"):
        if not point.module.startswith("tensorbus"):
            continue
        plugin, parser, config = point.load(), Mock(), Mock(**{"getoption.return_value": None})
        yield f"pytest plugin {point.name}"
        for name, item in vars(plugin).items():
            if "Fixture" in type(item).__name__ or hasattr(item, "_pytestfixturefunction"):
                yield f"pytest fixture {name}"
        plugin.pytest_addoption(parser)
        for call in parser.getgroup().addoption.call_args_list:
            yield f"pytest option {call.args[0]} has action {call.kwargs.get('action', 'store')}"
        getattr(plugin, "pytest_configure", Mock())(config)
        for call in config.addinivalue_line.call_args_list:
            yield f"pytest marker {re.split('[(:]', call.args[1])[0]}"


def variables():
    for package in {name.partition(".")[0] for name in MODULES}:
        for source in Path(importlib.import_module(package).__file__).parent.rglob("*.py"):
            found = re.findall(r'"(TENSORBUS_\w+)"', source.read_text(encoding="utf-8"))
            yield from (f"variable {name}" for name in found)
