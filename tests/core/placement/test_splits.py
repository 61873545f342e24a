"""Any split between devices gives the unsplit result."""

import random

import numpy as np
import pytest

import tensorbus
from tensorbus.testing import MockDevice
from tests.helpers import assert_outputs_match, normal, onnxruntime_outputs, text_model

# Each takes and gives [N, 4]. `{o}` starts the names that it makes.
PIECES = [
    "{o} = Tanh({a})",
    "{o} = Identity({a})",
    "{o} = Add({a}, {b})",
    "{o} = Mul({a}, {b})",
    "{o} = MatMul({a}, w)",
    "{o}w = DequantizeLinear(q, scale)  {o} = MatMul({a}, {o}w)",
    "{o}w = DequantizeLinear(q, scale)  {o}m = MatMul({a}, {o}w)"
    "  {o}r = ReduceSum({o}w)  {o} = Add({o}m, {o}r)",
    "{o}s = Shape({a})  {o}f = Reshape({b}, flat)  {o} = Reshape({o}f, {o}s)",
    "{o}s = Shape({a})  {o}e = Expand(scale, {o}s)  {o} = Sub({o}e, {b})",
    "{o}n = Size({a})  {o}f = Cast<to = 1>({o}n)  {o} = Div({b}, {o}f)",
    "{o}l, {o}r = Split<axis = 1, num_outputs = 2>({a})  {o} = Concat<axis = 1>({o}r, {o}l)",
    "{o}v, {o}i = TopK({a}, one)  {o} = Add({o}v, {b})",
    "{o}r = Relu(x)  {o}i = NonZero({o}r)  {o}t = Transpose({o}i)  {o}g = GatherND({a}, {o}t)"
    "  {o}m = ReduceSum({o}g)  {o}h = Tanh({o}m)  {o} = Add({o}h, {b})",
    "{o}s = Shape({a})  {o}m = Mul({o}s, k)  {o}e = Expand({b}, {o}m)  {o} = Neg({o}e)",
    "{o}q = SequenceConstruct({a}, {b})  {o} = SequenceAt({o}q, last)",
    "{o} = If(c) <then_branch = t () => (float[N, 4] {o}t) {{ {o}t = Sin({a}) }},"
    " else_branch = e () => (float[N, 4] {o}e) {{ {o}s = Shape({a})  {o}e = Reshape({b}, {o}s) }}>",
]
CONSTANTS = {
    "w": normal(4, 4) / 2,
    "q": np.arange(-8, 8, dtype=np.int8).reshape(4, 4),
    "scale": np.float32(0.05),
    "flat": [-1],
    "one": [1],
    "last": -1,
}


def random_model(chance, batch):
    values, lines = ["x"], []
    for index in range(chance.randint(4, 14)):
        a, b = chance.choice(values[-3:]), chance.choice(values)
        lines.append(chance.choice(PIECES).format(o=f"v{index}_", a=a, b=b))
        values.append(f"v{index}_")
    outputs = ", ".join(f"float[N, 4] {name}" for name in {values[-1]: 0, chance.choice(values[1:]): 0})
    body = "\n".join(lines)
    return text_model(f"g (float[{batch}, 4] x, bool c, int64 k) => ({outputs}) {{ {body} }}", **CONSTANTS)


class Whimsical(MockDevice):
    """Takes any nodes, in any groups, and refuses some shapes later."""

    def __init__(self, name, chance):
        self.chance = chance
        super().__init__(
            name,
            host_memory=chance.random() < 0.3,
            static_shapes=chance.random() < 0.3,
            refuse=lambda shapes: "not today" if chance.random() < 0.15 else None,
        )

    def claim(self, offer):
        nodes = [node for node in offer.nodes if self.chance.random() < 0.45]
        self.chance.shuffle(nodes)
        while nodes:
            offer.take(*(nodes.pop() for _ in range(min(len(nodes), self.chance.choice([1, 1, 2, 3])))))


@pytest.mark.filterwarnings("ignore::tensorbus.FallbackWarning")
@pytest.mark.parametrize("seed", range(60))
def test_any_split_between_three_devices_gives_the_unsplit_result(seed):
    chance = random.Random(seed)
    batch = chance.choice(["N", "N", 3])
    source = random_model(chance, batch)
    devices = [Whimsical(name, chance) for name in "ab"] + [MockDevice("c", host_memory=True)]
    with tensorbus.Runtime() as runtime:
        for device in devices:
            runtime.register(device)
        model = runtime.compile(source, ["a", "b", "cpu" if seed % 4 == 0 else "c"])
        names = [record.node for record in model.placement]
        assert len(names) == len(set(names))
        for step, rows in enumerate([3, 1, 3] if batch == "N" else [3, 3]):
            inputs = {"x": normal(rows, 4, seed=step), "c": np.array(step == 1), "k": np.array(1)}
            assert_outputs_match(model.run(inputs), onnxruntime_outputs(source, inputs, optimise=False))
    for device in devices:
        device.assert_no_leak()
