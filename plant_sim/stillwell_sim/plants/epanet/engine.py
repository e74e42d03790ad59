"""EPANET in a process of its own, so that no model can crash ours."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, Self

from stillwell.core.model import Floats, Mask
from stillwell.errors import BadInput, Unavailable
from stillwell.files.access import read_text
from stillwell.units import DAY_S
from stillwell_sim.plants.epanet.meters import Meter
from stillwell_sim.plants.epanet.network import Network

LOW_PRESSURE = 14.0  # metres, or 20 psi
SETTLING_S = 3 * DAY_S  # that are run before the first sample


@dataclass
class Orders:
    """What is different in one period. Nodes and links are numbered from 0."""

    shifts: dict[tuple[bool, int], float] = field(default_factory=dict)  # of the thresholds on a node, or a link's flow
    forced: dict[int, bool] = field(default_factory=dict)  # links that are held open or shut
    speeds: dict[int, float] = field(default_factory=dict)
    bursts: dict[int, float] = field(default_factory=dict)
    demand: float = 1
    watched: bool = False  # whether to tell where the pressure is low
    commanded: dict[int, bool] = field(default_factory=dict)  # as `forced`, but a valve that is on still regulates


class Reply(NamedTuple):
    values: Floats  # each meter's, at the period's end
    spilled_m3: float
    empty_h: float
    low: Mask | None  # the nodes whose customers then have a low pressure


def _serve(line: Connection, text: str, folder: Path) -> None:
    import signal

    from stillwell_sim.plants.epanet.hydraulics import Hydraulics

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when its parent does
    try:
        line.send((hydraulics := Hydraulics(text, folder)).network)
        while True:
            name, arguments = line.recv()
            line.send(getattr(hydraulics, name)(*arguments))
    except ValueError as error:
        line.send(error)
    except (EOFError, BrokenPipeError):
        pass


class Engine:
    """Raises BadInput if the model does not parse or converge."""

    def __init__(self, path: Path) -> None:
        if not find_spec("epanet"):
            raise Unavailable(
                "this needs Stillwell's `epanet` extra: in its source folder, run pip install '.[epanet]'"
            )
        self._path, text, context = path, read_text(path), get_context("spawn")
        self._folder, (self._line, far) = tempfile.TemporaryDirectory(prefix="stillwell-"), context.Pipe()
        self._process = context.Process(target=_serve, args=(far, text, Path(self._folder.name)), daemon=True)
        self._process.start()
        far.close()
        self.network: Network = self._answer()

    def _answer(self, *call: object) -> Any:
        try:
            if call:
                self._line.send((call[0], call[1:]))
            answer = self._line.recv()
        except (EOFError, OSError):
            answer = ValueError("the EPANET engine failed on it")
        if isinstance(answer, ValueError):
            self.close()
            raise BadInput(f"{self._path}: {answer}")
        return answer

    def start(
        self,
        meters: Sequence[Meter],
        period_s: float,
        seed: Sequence[int] | None,
        demand: float = 1,
        roughness: float = 1,
    ) -> None:
        """With no `seed` it runs the model's own demands from its time 0. The last two are factors on its own."""
        self._answer("start", meters, round(period_s), seed, demand, roughness)
        self.run(round(SETTLING_S / period_s) if seed else 0, Orders())

    def step(self, orders: Orders) -> Reply:
        reply: Reply = self._answer("step", orders)
        return reply

    def run(self, count: int, orders: Orders) -> Floats:
        """The meters' true values."""
        values: Floats = self._answer("run", count, orders)
        return values

    def close(self) -> None:
        self._line.close()
        self._process.kill()
        self._process.join()
        self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
