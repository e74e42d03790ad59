"""The policy file, which `stillwell advise` writes and the daemon reads."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from stillwell.core.advice import Advice, Advisor, Policy
from stillwell.errors import BadInput
from stillwell.files.access import Strict, read_json
from stillwell.storage.bundle import Bundle


class PolicyFile(Strict):
    format: Literal[1] = 1
    bundle_sha256: str
    on_report: Advice
    on_silence: Advice
    dwell_s: float = Field(ge=0)
    reasons: dict[str, float] = {}  # the costs, the detector's rates and the equilibrium, for people

    @property
    def policy(self) -> Policy:
        return Policy(self.on_report, self.on_silence, self.dwell_s)


def read_advisor(path: Path, bundle: Bundle) -> Advisor:
    file = read_json(path, PolicyFile)
    if file.bundle_sha256 != bundle.sha256:
        raise BadInput(f"{path}: was solved for another bundle's rates; run `stillwell advise` again")
    return Advisor(file.policy, bundle.model.period_s)
