"""Writes the reference pages that follow from the code: `python -m tests.docs.references`."""

import ast
import importlib
import inspect
import json
import pkgutil
import re
import textwrap

import click

import tensorbus
import tensorbus.plugin
from tensorbus._cli.app import main as cli
from tensorbus._contract import hooks
from tensorbus._schema import describe
from tests.project.commands import ROOT

NOTICE = "<!-- Generated from the code by `python -m tests.docs.references`. -->"


def hook_parts():
    yield "# Hooks"
    yield f"""\
These are the hooks of plugin API {hooks.API_VERSION}. Implement one as a function or method of the same name,
decorated with `tensorbus.plugin.hookimpl`. It may leave out any argument that it does not need.
[Writing plugins](plugins.md) describes the objects that hooks take and give."""
    # The family that most plugins need comes first, and the command line last.
    families = sorted((found.name for found in pkgutil.iter_modules(hooks.__path__)), key="cli".__eq__)
    for family in families:
        module = ast.parse(inspect.getsource(importlib.import_module(f"{hooks.__name__}.{family}")))
        title, _, remark = ast.get_docstring(module).partition(".")
        yield from (f"## {title}", remark.strip())
        for spec in module.body:
            if isinstance(spec, ast.FunctionDef):
                yield from (f"### `{spec.name}`", f"`def {signature(spec)}`", prose(spec))


def plugin_api_parts():
    yield "# The names of `tensorbus.plugin`"
    yield """\
This page lists everything that a plugin may import, in alphabetical order.
[Writing plugins](plugins.md#the-names) says which twenty names most devices need."""
    for name in sorted(tensorbus.plugin.__all__, key=str.lower):
        yield f"## `{name}`"
        match definition(tensorbus.plugin, name):
            case ast.ClassDef() as found, _:
                yield from class_parts(found)
            case ast.FunctionDef() as found, _:
                yield from (f"`def {signature(found).replace(found.name, name, 1)}`", prose(found))
            case ast.ImportFrom(module=module), _:
                yield f"This is `{module}.{name}`."
            case found, docstring:
                yield from (f"`{ast.unparse(found)}`", docstring)


def definition(module, name):
    """The statement that defines a name, followed through our own imports, and the docstring after it."""
    tree = ast.parse(inspect.getsource(module))
    for statement, docstring in reversed(list(documented(tree.body))):  # overloads come first
        if name in defined_names(statement):
            return statement, docstring
    imports = (each for each in ast.walk(tree) if isinstance(each, ast.ImportFrom))
    sources = {alias.asname or alias.name: (each, alias.name) for each in imports for alias in each.names}
    source, name = sources[name]
    is_ours = source.module.startswith("tensorbus")
    return definition(importlib.import_module(source.module), name) if is_ours else (source, "")


def documented(body):
    for statement, following in zip(body, [*body[1:], None], strict=True):
        match following:
            case ast.Expr(ast.Constant(str(text))):
                yield statement, inspect.cleandoc(text)
            case _:
                yield statement, ""


def defined_names(statement):
    match statement:
        case ast.ClassDef(name=name) | ast.FunctionDef(name=name) | ast.AnnAssign(ast.Name(name)):
            return [name]
        case ast.Assign(targets):
            return [ast.unparse(target) for target in targets]
    return []


def class_parts(found):
    bases = ", ".join(map(ast.unparse, found.bases))
    yield from (f"`class {found.name}({bases})`".replace("()", ""), prose(found))
    members = []
    for member, docstring in documented(found.body):
        if any(name == "__init__" or not name.startswith("_") for name in defined_names(member)):
            is_method = isinstance(member, ast.FunctionDef)
            code, text = (method(member), prose(member)) if is_method else (ast.unparse(member), docstring)
            members.append(f"- `{code}`" + (text and "\n" + textwrap.indent(f"\n{text}", "  ")))
    yield "\n".join(members)


def method(function):
    decorators = [ast.unparse(decorator) for decorator in function.decorator_list]
    if any("property" in decorator for decorator in decorators):
        return f"{function.name}: {ast.unparse(function.returns)}"
    marks = "".join(f"@{decorator} " for decorator in decorators if decorator.endswith("method"))
    return marks + re.sub(r"\((self|cls)(, )?", "(", signature(function))


def signature(function):
    return f"{function.name}({ast.unparse(function.args)}) -> {ast.unparse(function.returns)}"


def prose(node):
    """A docstring as Markdown: the indented entries of a section such as `Attributes:` become a list."""

    def section(found):
        return f"{found[1]}\n\n" + re.sub(r"(?m)^    (?=\S)", "- ", found[2])

    return re.sub(r"(?m)^([A-Z]\w+:)\n((?:    .*\n?)+)", section, ast.get_docstring(node) or "")


def option_parts():
    yield "# Device options"
    yield """\
Set an option under `options` in a [config](configs.md), with `--option DEVICE.KEY=VALUE` on the command
line, or with `tensorbus.load(..., options={"DEVICE": {"KEY": VALUE}})`. `tensorbus devices` prints these
tables for every installed device."""
    with tensorbus.Runtime() as runtime:
        built_in = (plugin for plugin in runtime.plugins if plugin.distribution == "tensorbus")
        for name in sorted({name for plugin in built_in for name in plugin.devices if ":" not in name}):
            options = describe(runtime.devices[name].Options)
            rows = [(f"`{each.name}`", each.type, default(each.default), each.help) for each in options]
            yield from (f"## `{name}`", table(("Option", "Type", "Default", "Meaning"), rows))


def default(value):
    return "" if value is None else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def flag_parts():
    yield "# Commands and their flags"
    yield """\
This page holds what `tensorbus COMMAND --help` prints for each command. [The command line](cli.md) explains
what the commands have in common, their JSON and their exit statuses."""
    root = click.Context(
        cli, info_name="tensorbus", terminal_width=110, max_content_width=110, **cli.context_settings
    )
    for name in cli.list_commands(root):
        command = cli.get_command(root, name)
        text = command.get_help(command.context_class(command, root, name, **command.context_settings))
        yield from (f"## `tensorbus {name}`", f"```text\n{text}\n```")


PAGES = {
    ROOT / "docs" / "hooks.md": hook_parts,
    ROOT / "docs" / "plugin-api.md": plugin_api_parts,
    ROOT / "docs" / "options.md": option_parts,
    ROOT / "docs" / "flags.md": flag_parts,
}


def render(page):
    title, *parts = PAGES[page]()
    return "\n\n".join(filter(None, [title, NOTICE, *parts])) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(render(page), encoding="utf-8")
