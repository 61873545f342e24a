import asyncio

import numpy as np
import pytest

import tensorbus
from tensorbus._config import ServeSettings
from tensorbus._serve.batching import Batcher, check_batchable
from tests.helpers import text_model


def test_an_output_that_leads_with_another_axis_cannot_be_batched():
    model = text_model("g (float[N, T] x) => (float[T, N] y) { y = Transpose(x) }")
    with tensorbus.load(model) as loaded, pytest.raises(tensorbus.ConfigError, match="is no batch"):
        check_batchable(loaded)


def test_a_full_batch_does_not_wait_behind_a_lone_request_of_another_shape():
    async def echo(inputs):
        return inputs

    async def scenario():
        batcher = Batcher(echo, ServeSettings(max_batch=2, max_delay_ms=60_000))
        lone, *pair = (asyncio.ensure_future(batcher.run({"x": np.ones((1, n))})) for n in (3, 2, 2))
        await asyncio.wait_for(asyncio.gather(*pair), 20)
        assert not lone.done()

    asyncio.run(scenario())
