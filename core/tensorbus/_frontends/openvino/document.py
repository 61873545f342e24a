"""Parses the XML of an IR into layers, in an order in which they can run. Faults raise `ValueError`."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

from tensorbus.errors import name_list

Dims = tuple[int | None, ...]

_VERSIONS = ("10", "11")
_DEEPEST = 128
_BODIES = ("body", "then_body", "else_body")


@dataclass(eq=False)
class Port:
    """An output of a layer. `dims` is empty for a scalar and for an unknown rank alike."""

    layer: Layer = field(repr=False)
    precision: str
    dims: Dims
    names: tuple[str, ...]
    readers: list[Layer] = field(default_factory=list, repr=False)


@dataclass(eq=False)
class Layer:
    """One `<layer>`. `data` holds its attributes as text, which the methods parse."""

    id: int
    name: str
    type: str
    version: str
    data: dict[str, str]
    element: Element
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    bodies: dict[str, Net] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"layer {self.name!r} ({self.type}, {self.version})"

    @property
    def kind(self) -> str:
        """The type in lower case, since files spell both `ReLU` and `Relu`."""
        kind = self.type.lower()
        return "const" if kind == "constant" else kind

    @property
    def opset(self) -> int:
        """The number in `opsetN`, or 0 for an extension."""
        number = self.version.removeprefix("opset")
        return int(number) if number.isdecimal() else 0

    def text(self, name: str, default: object = None) -> str:
        """An attribute in lower case. One without a default must be there."""
        if name not in self.data and default is None:
            raise ValueError(f"it lacks the attribute {name!r}")
        return self.data.get(name, str(default)).strip().lower()

    def flag(self, name: str, default: bool = False) -> bool:
        return self.text(name, default) in ("true", "1")

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self.text(name, default))

    def number(self, name: str, default: float | None = None) -> float:
        return float(self.text(name, default))

    def words(self, name: str) -> list[str]:
        return self.text(name, "").replace(",", " ").split()

    def integers(self, name: str) -> list[int]:
        return list(map(int, self.words(name)))

    def numbers(self, name: str) -> list[float]:
        return list(map(float, self.words(name)))

    def shape(self, name: str) -> Dims | None:
        """A shape attribute, or None if even its rank is dynamic."""
        text = self.text(name).strip("[]")
        return None if text == "..." else tuple(map(_dimension, text.split(","))) if text else ()


@dataclass
class Net:
    """The main graph of an IR, or a layer's body.

    `layers` is by id and in the file's order, which is that of the inputs and outputs. `order` is one in
    which the layers can run.
    """

    name: str
    layers: dict[int, Layer]
    order: list[Layer]
    version: str

    def of_kind(self, kind: str) -> list[Layer]:
        return [layer for layer in self.layers.values() if layer.kind == kind]

    def all_layers(self) -> Iterator[Layer]:
        for layer in self.order:
            yield layer
            for body in layer.bodies.values():
                yield from body.all_layers()


def looks_like_ir(head: bytes) -> bool:
    """Whether the start of a file is XML with a `<net>`, or with entities, which `parse` refuses by name."""
    text = head.decode(_wide_encoding(head) or "utf-8-sig", "replace").lstrip()
    return text.startswith("<") and re.search(r"<net[\s>]|<!ENTITY", text) is not None


def parse(data: bytes) -> Net:
    """The main graph in the bytes of an `.xml` file."""
    encoding = _wide_encoding(data)
    # Editors change a file's encoding and leave its declaration, which a parser ignores in a `str`.
    text = data.decode(encoding) if encoding else data
    try:
        _refuse_doctype(text)
        root = ElementTree.fromstring(text)
    except (expat.ExpatError, ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"its XML is broken or cut short: {error}") from None
    _check_depth(root)
    if root.tag != "net":
        raise ValueError(f"expected the root element <net>, but got <{root.tag}>")
    if root.get("version") not in _VERSIONS:
        raise ValueError(f"expected IR version 10 or 11, but got {root.get('version')!r}")
    return _net(root)


def _wide_encoding(data: bytes) -> str | None:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return {b"<\0": "utf-16-le", b"\0<": "utf-16-be"}.get(data[:2])


class _RootReached(Exception):
    pass


def _refuse_doctype(text: str | bytes) -> None:
    """Raise `ValueError` if the XML has a DTD.

    Entities can only be declared in a DTD, and that only before the root element, so parsing stops there.
    """

    def on_doctype(*_: object) -> None:
        raise ValueError("its XML has a DTD, which no IR needs and whose entities could expand without bound")

    def on_element(*_: object) -> None:
        raise _RootReached

    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = on_doctype
    parser.StartElementHandler = on_element
    try:
        parser.Parse(text, True)
    except _RootReached:
        return


def _check_depth(root: Element) -> None:
    level = [root]
    for _ in range(_DEEPEST):
        level = [child for element in level for child in element]
    if level:
        raise ValueError(f"its XML is nested more than {_DEEPEST} levels deep")


def integer_attribute(element: Element, name: str, default: int | None = None) -> int:
    text = element.get(name, default)
    try:
        return int("" if text is None else text)
    except ValueError:
        raise ValueError(f"expected an integer for {name!r} of <{element.tag}>, but got {text!r}") from None


def split_names(text: str | None) -> tuple[str, ...]:
    """Comma-separated tensor names, in which a backslash keeps a comma."""
    return tuple(name.replace("\\,", ",") for name in re.split(r"(?<!\\),", text) if name) if text else ()


def _dimension(text: str | None) -> int | None:
    """Parse one dimension. A dynamic one, written `?`, `-1` or as a range, gives None."""
    text = (text or "").strip()
    if text in ("?", "-1") or ".." in text:
        return None
    if not text.isdecimal():
        raise ValueError(f"expected a dimension, but got {text!r}")
    return int(text)


def _children(parent: Element, group: str, tag: str) -> list[Element]:
    return [child for found in parent.findall(group) for child in found.findall(tag)]


def _net(root: Element) -> Net:
    layers: dict[int, Layer] = {}
    ports: dict[tuple[int, int], Port] = {}
    for element in _children(root, "layers", "layer"):
        layer = _layer(element)
        if layers.setdefault(layer.id, layer) is not layer:
            raise ValueError(f"{layers[layer.id]} and {layer} have the same id, {layer.id}")
        for port in _children(element, "output", "port"):
            dims = tuple(_dimension(dim.text) for dim in port.findall("dim"))
            layer.outputs.append(Port(layer, port.get("precision", ""), dims, split_names(port.get("names"))))
            ports[layer.id, integer_attribute(port, "id")] = layer.outputs[-1]
    _connect(root, layers, ports)
    return Net(root.get("name", ""), layers, _sorted(list(layers.values())), root.get("version", ""))


def _layer(element: Element) -> Layer:
    number, data = integer_attribute(element, "id"), element.find("data")
    return Layer(
        number,
        element.get("name") or f"layer_{number}",
        element.get("type", ""),
        element.get("version", "no version"),
        {} if data is None else data.attrib,
        element,
        bodies={child.tag: _net(child) for child in element if child.tag in _BODIES},
    )


def _connect(root: Element, layers: dict[int, Layer], ports: dict[tuple[int, int], Port]) -> None:
    """Fill in the layers' inputs and the ports' readers from the edges."""
    sources: dict[tuple[int, int], Port] = {}
    for edge in _children(root, "edges", "edge"):
        start = integer_attribute(edge, "from-layer"), integer_attribute(edge, "from-port")
        end = integer_attribute(edge, "to-layer"), integer_attribute(edge, "to-port")
        if start not in ports:
            raise ValueError(f"an edge starts at port {start[1]} of layer {start[0]}, which is no output")
        if sources.setdefault(end, ports[start]) is not ports[start]:
            raise ValueError(f"two edges end at port {end[1]} of layer {end[0]}")
    for layer in layers.values():
        for port in _children(layer.element, "input", "port"):
            source = sources.pop((layer.id, integer_attribute(port, "id")), None)
            if source is None:
                raise ValueError(f"no edge ends at port {port.get('id')} of {layer}")
            layer.inputs.append(source)
            source.readers.append(layer)
    for number, port_number in sources:
        raise ValueError(f"an edge ends at port {port_number} of layer {number}, which is no input")


def _sorted(layers: list[Layer]) -> list[Layer]:
    """The layers in topological order, found depth first so that a file which is in order stays so."""
    done: dict[Layer, None] = {}
    for first in layers:
        path = {first: iter(first.inputs)}
        while path:
            layer = next(reversed(path))
            source = next((port.layer for port in path[layer] if port.layer not in done), None)
            if source is None:
                done[path.popitem()[0]] = None
            elif source in path:
                cycle = list(path)[list(path).index(source) :]
                raise ValueError(f"its layers form a cycle: {name_list(each.name for each in cycle)}")
            else:
                path[source] = iter(source.inputs)
    return list(done)
