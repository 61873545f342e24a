"""IR files as they are found: old, edited, damaged or hostile."""

import codecs
import subprocess
import sys

import numpy as np
import pytest

import tensorbus
from tensorbus import ModelError
from tensorbus._frontends import builtin_front_ends, read_model

# Ids and layers are out of order, the ports' dimensions are stale, and the constant is unaligned.
XML = """<?xml version="1.0" encoding="UTF-8"?>
<!-- a comment -->
<net name="sum" version="11">
  <layers>
    <layer id="0" name="out" type="Result" version="opset1"><input><port id="0"/></input></layer>
    <layer id="7" name="größe" type="Add" version="opset1">
      <input><port id="0"/><port id="1"/></input>
      <output><port id="2" precision="FP32" names="12,y\\,z"><dim>9</dim><dim>9</dim></port></output>
    </layer>
    <layer id="3" name="data" type="Parameter" version="opset1">
      <data shape="1..8, 3" element_type="f32"/>
      <output><port id="0" precision="FP32" names="x"><dim>-1</dim><dim>3</dim></port></output>
    </layer>
    <layer id="2" name="w" type="Const" version="opset1">
      <data element_type="f32" shape="3" offset="1" size="12"/>
      <output><port id="0" precision="FP32"><dim>3</dim></port></output>
    </layer>
  </layers>
  <edges>
    <edge from-layer="3" from-port="0" to-layer="7" to-port="0"/>
    <edge from-layer="2" from-port="0" to-layer="7" to-port="1"/>
    <edge from-layer="7" from-port="2" to-layer="0" to-port="0"/>
  </edges>
</net>
"""
WEIGHTS = b"\0" + np.float32([1, 2, 3]).tobytes()


def read(xml, weights=WEIGHTS):
    return read_model(xml.encode() if isinstance(xml, str) else xml, builtin_front_ends(), weights=weights)


def check(model, input_name="x", output_name="y,z"):
    with tensorbus.load(model, options={"cpu": {"jit": False}}) as loaded:
        outputs = loaded.run({input_name: np.ones((2, 3), np.float32)})
        assert [(record.node, record.op) for record in loaded.placement] == [("größe", "Add")]
    assert {name: array.tolist() for name, array in outputs.items()} == {output_name: [[2, 3, 4]] * 2}


@pytest.mark.parametrize(
    "encoded",
    [
        XML.encode(),
        XML.encode("utf-8-sig"),
        XML.replace("\n", "\r\n").encode(),
        XML.encode("utf-16"),
        XML.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + XML.replace("UTF-8", "UTF-16").encode("utf-16-be"),
        XML.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
    ],
    ids=["plain", "bom", "crlf", "utf-16", "utf-16-bare", "utf-16-be", "latin-1"],
)
def test_encodings(encoded):
    check(read(encoded))


def test_version_10_names_tensors_after_layers():
    old = (
        XML.replace('version="11"', 'version="10"').replace(' names="x"', "").replace(' names="12,y\\,z"', "")
    )
    check(read(old), "data", "größe")


def test_the_content_decides_and_the_bin_lies_beside(tmp_path):
    (tmp_path / "my 模型.v2.onnx").write_bytes(XML.encode())
    (tmp_path / "my 模型.v2.bin").write_bytes(WEIGHTS)
    graph = read_model(tmp_path / "my 模型.v2.onnx", builtin_front_ends())
    assert graph.name == "my 模型.v2"
    check(graph)


def test_a_missing_bin_is_named(tmp_path):
    (tmp_path / "m.xml").write_bytes(XML.encode())
    with pytest.raises(ModelError, match=r"weights of .*m\.xml at .*m\.bin, but there is no such file"):
        read_model(tmp_path / "m.xml", builtin_front_ends())
    with pytest.raises(ModelError, match="weights="):
        read(XML, None)


def test_a_short_bin():
    with pytest.raises(ModelError, match="'w' expects bytes 1 to 13 of the weights, which has 12"):
        read(XML, WEIGHTS[:-1])


BOMB = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(12))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('offset="1"', 'offset="4000000000000"', "expects bytes 4000000000000 to"),
        ('offset="1"', 'offset="-12"', "expects bytes -12 to"),
        ('offset="1"', 'offset="one"', "layer 'w'.*'one'"),
        ('shape="3"', 'shape="99999999999,99999999999"', "but has 12"),
        ('shape="3"', 'shape="?"', "static shape"),
        ('shape="1..8, 3"', 'shape="-7"', "expected a dimension"),
        ('element_type="f32" shape', 'element_type="string" shape', "element type 'string'"),
        ("</net>", "", "broken or cut short.*line"),
        ("<!-- a comment -->", f'<!DOCTYPE net [<!ENTITY e0 "x">{BOMB}]>', "has a DTD"),
        ("</net>", "<a>" * 50_000 + "</a>" * 50_000 + "</net>", "nested more than"),
        ('version="11"', 'version="7"', "version 10 or 11, but got '7'"),
        ('from-layer="3" from-port="0"', 'from-layer="7" from-port="2"', "cycle: 'größe'"),
        ('from-layer="3"', 'from-layer="30"', "port 0 of layer 30"),
        ('to-port="1"', 'to-port="0"', "two edges"),
        ('to-port="1"', 'to-port="5"', "no edge ends at port 1"),
        ('id="2" name', 'id="3" name', "same id"),
        ('type="Add"', 'type="Concat"', "lacks the attribute 'axis'"),
        ('type="Add"', 'type="Clamp"', r"\(Clamp, opset1\): expected 1 inputs?, but it has 2"),
        ('"Add" version="opset1"', '"Add" version="opset99"', r"Add \(opset99\)"),
    ],
    ids=lambda text: text[:24],
)
def test_damage_is_named(old, new, message):
    assert old in XML
    with pytest.raises(ModelError, match=message):
        read(XML.replace(old, new))


def test_all_lacking_operators_are_named_at_once():
    lacking = XML.replace('"Add" version="opset1"', '"Warp" version="extension"').replace(
        '"Const"', '"PSROIPooling"'
    )
    with pytest.raises(
        ModelError, match=r"PSROIPooling \(opset1\) in layer 'w', Warp \(extension\) in layer 'größe'"
    ):
        read(lacking)


def test_converters_wait_for_an_ir_and_openvino_is_never_imported():
    script = (
        "import sys; from tensorbus._frontends import builtin_front_ends, read_model\n"
        "layers = 'tensorbus._frontends.openvino.layers'\n"
        "front_ends = builtin_front_ends(); assert layers not in sys.modules\n"
        f"read_model({XML.encode()!r}, front_ends, weights={WEIGHTS!r}); assert layers in sys.modules\n"
        "assert not {'openvino', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
