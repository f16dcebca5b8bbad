"""What every part of the benchmark stands on: the machine, the upstream, and runs that alternate."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from . import load, machine, nginx, say
from .load import Case, Contender, Figures
from .processes import Server
from .programs import Programs

T = TypeVar("T")
Runs = dict[Case, list[Figures]]


@dataclass(frozen=True)
class Rig:
    programs: Programs
    machine: machine.Machine
    folder: Path
    upstream: Server
    seconds: int
    rounds: int
    started: ExitStack

    def keep(self, running: AbstractContextManager[T]) -> T:
        """Starts something that ends with the rig."""
        return self.started.enter_context(running)

    def alternate(
        self,
        cases: list[Case],
        contenders: Mapping[str, Contender],
        conditions: Callable[[Case], AbstractContextManager[None]] = lambda _: nullcontext(),
        stretch: Callable[[Case], int] = lambda _: 1,
    ) -> Runs:
        """A case with a stretch of three runs in every third round, for three times as long."""
        for name, contender in contenders.items():
            say(f"{name}: pid {', '.join(str(process.pid) for process in contender.processes) or 'unknown'}")
        say("warming up")
        for case in cases:
            with conditions(case):
                load.warm_up(contenders[case.contender], case, self.seconds * stretch(case), self.machine.load_core)
        runs: Runs = {case: [] for case in cases}
        for number in range(self.rounds):
            for case in (case for case in cases if number % stretch(case) == 0):
                say(f"round {number + 1} of {self.rounds}: {case}")
                seconds = self.seconds * stretch(case)
                with conditions(case):
                    runs[case].append(load.run(contenders[case.contender], case, seconds, self.machine.load_core))
        return runs


@contextmanager
def set_up(programs: Programs, folder: Path, upstream_port: int, seconds: int, rounds: int) -> Iterator[Rig]:
    host = machine.describe(folder)
    upstream = nginx.upstream(programs.nginx, host.load_core, folder / "upstream", upstream_port)
    with ExitStack() as started:
        yield Rig(programs, host, folder, started.enter_context(upstream), seconds, rounds, started)
