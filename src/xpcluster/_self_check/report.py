"""What the check of the backends found, and how that prints."""

from dataclasses import dataclass
from typing import NamedTuple

from xpcluster._results.printing import counted
from xpcluster._runtime.dispatch import PLUGINS


class Fault(NamedTuple):
    """A primitive that disagreed or raised in a job. With no `primitive`, only the whole job did."""

    primitive: str | None
    job: str
    problem: str

    def __str__(self) -> str:
        culprit = self.job if self.primitive is None else f"{self.primitive}, in {self.job},"
        return f"{culprit} {self.problem}"


class Outcome(NamedTuple):
    """The check of one backend. All is empty but `status` if it is not usable."""

    status: str
    agreed: tuple[str, ...] = ()
    faults: tuple[Fault, ...] = ()
    unreached: tuple[str, ...] = ()


@dataclass(frozen=True, repr=False)
class BackendCheck:
    """The result of `check_backends`.

    Attributes
    ----------
    backends : dict
        For each backend's name: its ``status``, as `show_backends` prints it; the names of the primitives
        that ``agreed``, and of those left ``unreached``; and its ``faults``. Each of those has a
        ``primitive`` (None if only a whole job is wrong), a ``job`` and a ``problem``.
    """

    backends: dict[str, Outcome]

    @property
    def passed(self) -> bool:
        """Whether no usable backend has a fault."""
        return not any(outcome.faults for outcome in self.backends.values())

    def __repr__(self) -> str:
        lines = []
        for library, outcome in self.backends.items():
            lines.append(f"{library:6} {outcome.status}")
            lines.extend(f"{'':6} {line}" for line in _findings(library, outcome))
        return "\n".join(lines)


def _findings(library: str, outcome: Outcome) -> list[str]:
    lines = [f"FAILED: {fault}" for fault in outcome.faults]
    if outcome.agreed:
        lines.append(f"Agreed with the portable version: {counted(len(outcome.agreed), 'primitive')}")
    if outcome.unreached:
        lines.append(f"Not reached: {', '.join(outcome.unreached)}")
    if outcome.faults:
        lines.append(f"Do not rely on this backend here. {PLUGINS[library].remedy}")
    return lines
