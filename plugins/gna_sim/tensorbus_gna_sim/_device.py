"""The `gna_sim` device. Every runtime creates it, so it imports its compiler only when that is used."""

from __future__ import annotations

from tensorbus.plugin import Device, Offer, Session, SimulatedMemory, Subgraph, Task, Tolerance
from tensorbus_gna_sim._options import GnaOptions


class GnaDevice(Device):
    """A simulated GNA, which compiles each subgraph for static shapes."""

    name = "gna_sim"
    description = "Intel GNA, simulated: 8- and 16-bit integer layers for wake words and speech"
    takes_parts = False  # its compiler does its own rewriting, and what is left is too coarse in 16 bits
    Options = GnaOptions
    reads_host_memory = True  # the host quantises straight into the arena, as with the real chip
    static_shapes = True

    def __init__(self) -> None:
        self.memory = SimulatedMemory()

    def open(self, session: Session) -> None:
        # Calibrate now: a bad file should fail the load, even if compiling waits for the first shapes.
        options: GnaOptions = session.options
        session.data["ranges"] = session.host.ranges(options.calibration) if options.calibration else {}

    def claim(self, offer: Offer) -> None:
        from tensorbus_gna_sim._compiler.claims import claim

        claim(offer)

    def compile(self, subgraph: Subgraph, session: Session) -> Task:
        from tensorbus_gna_sim._task import GnaTask

        return GnaTask(subgraph, session, session.data["ranges"])

    def tolerance(self, options: GnaOptions) -> Tolerance:
        if options.precision == "float32":
            return Tolerance(non_finite=False)
        return Tolerance(
            of_peak=(0.005 if options.precision == "int16" else 0.03) + 10 * options.activation_error,
            absolute=options.input_range / 2048,
            limit=options.input_range,
            non_finite=False,
        )
