"""Small models and files that ask for too much. Run as a module, this tries each under a cap."""

import io
import json
import resource
import signal
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tensorbus
from tensorbus._config import Settings
from tensorbus._data import DataSet, DataSettings
from tensorbus._schema import parse
from tensorbus._tensors.files import open_arrays

MEMORY_CAP = 3 << 30
CPU_SECONDS = 10
TERA = 1 << 40
ONE = np.ones(1, np.float32)


def model(body, inputs="float[1] x", functions="", **constants):
    header = '<ir_version: 10, opset_import: ["": 20, "local": 1]>'
    made = onnx.parser.parse_model(f"{header} g ({inputs}) => (float[?] y) {{ {body} }} {functions}")
    made.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    return made


def run(made, jit=True, **inputs):
    with tensorbus.load(made, options={"cpu": {"jit": jit, "threads": 1}}) as loaded:
        loaded.run(inputs or {"x": ONE})


def constant_size(node, size):
    run(model(f"[big] y = {node}", n=size, zero=np.int64(0), one=np.int64(1), pair=np.float32([0, 1])))


def size_from_an_input(node, size, jit):
    declared = f"float[1] x, int64{list(np.shape(size)) or ''} n"
    constants = {"zero": np.int64(0), "one": np.int64(1), "pair": np.float32([0, 1])}
    run(model(f"[big] y = {node}", declared, **constants), jit, x=ONE, n=np.array(size))


def computed_size(node, size, jit):
    """The size passes through a float, so only computing tells it."""
    declared = f"float[1] x, double{list(np.shape(size)) or ''} m"
    constants = {"zero": np.int64(0), "one": np.int64(1), "pair": np.float32([0, 1])}
    body = f"f = Floor(m) n = Cast<to=7>(f) [big] y = {node}"
    run(model(body, declared, **constants), jit, x=ONE, m=np.array(size, np.float64))


GROWERS = {
    "Expand": ("Expand(x, n)", [TERA]),
    "ConstantOfShape": ("ConstantOfShape(n)", [TERA]),
    "Range": ("Range(zero, n, one)", TERA),
    "Tile": ("Tile(x, n)", [TERA]),
    "Pad": ("Pad(x, n)", [0, TERA]),
    "OneHot": ("OneHot(x, n, pair)", TERA),
    "Resize": ("Resize(x, , , n)", [TERA]),
    "HannWindow": ("HannWindow(n)", TERA),
    "a product that wraps to zero": ("Expand(x, n)", [1 << 32, 1 << 32]),
    "an empty shape that overflows": ("ConstantOfShape(n)", [0, TERA, TERA]),
}


def shape_only_value():
    body = "s = Shape(x) n = Mul(s, k) [big] t = Tile(s, n) y = Reshape(x, t)"
    run(model(body, "float[N] x", k=[TERA]))


def broadcast():
    side = np.ones(1 << 20, np.float32)
    run(model("[big] y = Add(x, z)", "float[N, 1] x, float[M] z"), x=side[:, None], z=side)


def doubling_constant():
    steps = " ".join(f"n{i} = Neg(c{i}) [big] c{i + 1} = Concat<axis=0>(c{i}, n{i})" for i in range(45))
    run(model(f"{steps} y = Add(x, c45)", c0=ONE))


def workspace():
    """Each tensor is under the limit, and all of them together are not."""
    names = [f"p{i}" for i in range(200)]
    products = " ".join(f"[big] p{i} = MatMul(x, w{i})" for i in range(200))
    chain = " ".join(f"q{i + 1} = MatMul(q{i}, {name})" for i, name in enumerate(reversed(names)))
    weights = {f"w{i}": np.full((1, 1 << 14), i, np.float32) for i in range(200)}
    body = f"{products} total = Sum({', '.join(names)}) q0 = Softmax(total) {chain} y = Identity(q200)"
    run(model(body, "float[N, 1] x", **weights), x=np.ones((1 << 14, 1), np.float32))


def sparse_initializer():
    made = model("y = Add(x, big)")
    values, indices = numpy_helper.from_array(ONE, "big"), numpy_helper.from_array(np.array([0]))
    made.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [TERA]))
    run(made)


def functions(depth, calls):
    def function(level):
        callee = f"local.f{level + 1}" if level < depth else "Neg"
        chain = " ".join(f"v{i + 1} = {callee}(v{i})" for i in range(calls))
        return (
            f'<domain: "local", opset_import: ["": 20, "local": 1]> f{level} (v0) => (v{calls}) {{{chain}}}'
        )

    run(model("y = local.f0(x)", functions="\n".join(map(function, range(depth + 1)))))


def in_file(name, content, read):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(content)
        read(path)


def ir_layer(kind, attributes, *inputs):
    """One layer, on a Parameter for each shape and an int64 Const for each list."""
    layers, edges, weights = [], [], b""
    for index, given in enumerate(inputs):
        source, shape = 'type="Parameter"><data element_type="f32"', given
        if isinstance(given, list):
            source = f'type="Const"><data element_type="i64" offset="{len(weights)}" size="{8 * len(given)}"'
            shape, weights = (len(given),), weights + np.int64(given).tobytes()
        port, listed = "".join(f"<dim>{dim}</dim>" for dim in shape), ",".join(map(str, shape))
        layers.append(
            f'<layer id="{index}" name="in{index}" version="opset1" {source} shape="{listed}"/>'
            f'<output><port id="0">{port}</port></output></layer>'
        )
        edges.append(f'<edge from-layer="{index}" from-port="0" to-layer="20" to-port="{index}"/>')
    ports = "".join(f'<port id="{index}"/>' for index in range(len(inputs)))
    xml = f"""<net version="11"><layers>{"".join(layers)}
        <layer id="20" name="big" type="{kind}" version="opset8"><data {attributes}/>
            <input>{ports}</input><output><port id="9"/></output></layer>
        <layer id="21" name="y" type="Result" version="opset1"><input><port id="0"/></input></layer></layers>
        <edges>{"".join(edges)}
        <edge from-layer="20" from-port="9" to-layer="21" to-port="0"/></edges></net>"""
    tensorbus.Runtime().read_model(xml.encode(), weights=weights)


IR_LAYERS = [
    ("Gather", f'batch_dims="{TERA}"', (2, 2), [0, 1], [1]),
    ("OneHot", f'axis="-{TERA}"', [0], [2], (), ()),
    ("ExtractImagePatches", f'sizes="{TERA},1" strides="1,1" rates="1,1" auto_pad="valid"', (1, 1, 2, 2)),
    ("PriorBox", f'fixed_size="8" density="{TERA}"', [2, 2], [8, 8]),
    ("RNNCell", f'hidden_size="{TERA}"', (1, 2), (1, 2), (2, 2), (2, 2), (2,)),
]


def config(text):
    in_file("run.yaml", f"model: m.onnx\n{text}".encode(), lambda path: Settings.read(str(path)))


def npy_header(*shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue()


def zipped(member):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("x.npy", member)
    return file.getvalue()


def read_input(path):
    with open_arrays(path) as arrays:
        dict(arrays)


def read_rows(path):
    for _ in DataSet(parse(DataSettings, {"path": str(path)})):
        pass


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))
MERGES = "a0: &a0 {k: 1}\n" + "".join(f"a{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}\n" for i in range(40))
DEEP_IR = '<net version="11">' + '<layers><layer id="0" name="a" type="Loop"><body>' * 5000
DEEP_IR += "</body></layer></layers>" * 5000 + "</net>"
ENTITIES = "".join(f'<!ENTITY e{i + 1} "&e{i};&e{i};">' for i in range(40))
ENTITY_IR = f'<!DOCTYPE net [<!ENTITY e0 "x">{ENTITIES}]><net name="&e40;" version="11"><layers/></net>'
TOO_LARGE = r"'big.*(one allocation may take at most|product overflows)"

CASES = {
    **{f"{name}, constant": (partial(constant_size, *how), TOO_LARGE) for name, how in GROWERS.items()},
    **{
        f"{name}, {way.__name__}, jit={jit}": (partial(way, *how, jit), TOO_LARGE)
        for name, how in GROWERS.items()
        for way in (size_from_an_input, computed_size)
        for jit in (True, False)
    },
    **{
        case.__name__: (case, TOO_LARGE)
        for case in (shape_only_value, broadcast, doubling_constant, workspace)
    },
    "a sparse tensor": (sparse_initializer, "'big' would take over 2 GiB"),
    **{f"IR {layer[0]}": (partial(ir_layer, *layer), "'big'.*must be from 0 to") for layer in IR_LAYERS},
    "nested functions": (partial(functions, 2000, 1), "more than 64 deep"),
    "functions that double": (partial(functions, 40, 2), "more than 2,000,000 nodes"),
    "nested IR bodies": (partial(tensorbus.load, DEEP_IR.encode()), "nest|deep"),
    "XML entities": (partial(tensorbus.load, ENTITY_IR.encode()), "(?i)doctype|entit"),
    "a long config": (partial(config, "#" * (5 << 20)), "4 MiB"),
    "nested YAML": (partial(config, "inputs: " + "[" * 100_000), "nest"),
    "YAML aliases": (partial(config, ALIASES), "1,000,000"),
    "YAML merges": (partial(config, MERGES), "1,000,000"),
    "an input's header": (partial(in_file, "x.npy", npy_header(TERA), read_input), r"x\.npy"),
    "a zipped input's header": (partial(in_file, "x.npz", zipped(npy_header(TERA)), read_input), r"x\.npz"),
    "a huge row": (partial(in_file, "x.npy", npy_header(1, TERA), read_rows), "one allocation"),
    "too many rows": (partial(in_file, "x.npy", npy_header(1 << 63, 2), read_rows), "is damaged"),
    "endless empty rows": (partial(in_file, "x.npy", npy_header(TERA, 0), read_rows), "no elements"),
}


def main():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    for name, (case, _) in CASES.items():
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # its signal ends the process, even in native code
        try:
            case()
            outcome = [False, "it was not refused"]
        except Exception as error:
            outcome = [isinstance(error, tensorbus.TensorbusError), f"{type(error).__name__}: {error}"]
        print(json.dumps([name, outcome]), flush=True)


if __name__ == "__main__":
    main()
