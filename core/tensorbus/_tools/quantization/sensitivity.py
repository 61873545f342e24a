"""How much quantising each site alone changes a model's outputs."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from tensorbus._data import Sample
from tensorbus._graph import Array
from tensorbus._tensors.files import storable_arrays
from tensorbus._tools.evaluation import Progress
from tensorbus._tools.evaluation.differences import Difference
from tensorbus._tools.quantization.encoding import Encoder
from tensorbus._tools.quantization.layers import Site
from tensorbus._tools.quantization.preparation import CalibratedModel
from tensorbus._tools.quantization.samples import Requests

_MULTIPLY_ADDS = 1e12  # for all sites together, which is some ten seconds
_LEAST_RUN = 1e8  # a run costs this much however small the model is
_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 64
_RUINED = 10.0


def site_errors(
    prepared: CalibratedModel,
    encoder: Encoder,
    requests: Requests,
    worst: Iterable[Sample],
    progress: Progress,
) -> dict[Site, float]:
    """For each site, the error of the worst output over a few samples.

    A layer's own error would not do, since what follows it may damp that or amplify it a hundredfold. Up to
    half of the samples come from `worst`, since only a sample beyond a range shows what clipping costs. The
    rest are the first of `requests`.
    """
    writer = prepared.writer(encoder, prepared.sites, switched=True)
    affordable = int(_MULTIPLY_ADDS / max(sum(prepared.work.values()), _LEAST_RUN) / len(prepared.sites))
    count = min(max(affordable, _FEWEST_SAMPLES), _MOST_SAMPLES)
    samples = list(itertools.islice(itertools.chain(itertools.islice(worst, count // 2), requests), count))
    off = {name: np.array(False) for name in writer.switches.values()}
    sums: dict[Site, dict[str, Difference]] = defaultdict(functools.partial(defaultdict, Difference))
    with (
        progress.counting("Weighing each layer", len(prepared.sites) * len(samples), 0) as advance,
        prepared.on_host(writer.model()) as model,
    ):
        # A stateful model runs the samples in order, once for each site. Others need only one at a time.
        for stream in [samples] if model.state else [[sample] for sample in samples]:

            def outputs(
                switches: dict[str, Array], stream: list[dict[str, Array]] = stream
            ) -> list[dict[str, Array]]:
                model.state.reset()
                return [storable_arrays(model.run(request | switches)) for request in stream]

            exact = outputs(off)
            for site, switch in writer.switches.items():
                for got, wanted in zip(outputs(off | {switch: np.array(True)}), exact, strict=True):
                    for name in wanted.keys() & got.keys():
                        sums[site][name] = sums[site][name].plus(Difference.between(got[name], wanted[name]))
                    advance()
    return {
        site: min(max((each.error for each in sums[site].values()), default=0), _RUINED)
        for site in prepared.sites
    }
