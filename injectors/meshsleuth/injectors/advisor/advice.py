"""From clues to targets, and from targets to injectors."""

from typing import Any, NamedTuple

from meshsleuth.common.errors import UserError
from meshsleuth.injectors.advisor.catalogue import Catalogue, Injector
from meshsleuth.injectors.advisor.findings import Findings, Place


class Detection(NamedTuple):
    evidence: set[Place]
    implied_by: set[str]


class Advice(NamedTuple):
    findings: Findings
    targets: dict[str, Detection]
    injectors: dict[str, Injector]

    def as_json(self) -> dict[str, Any]:
        return {
            "targets": [
                {
                    "name": name,
                    "evidence": [str(place) for place in sorted(detection.evidence)],
                    "implied_by": sorted(detection.implied_by),
                }
                for name, detection in sorted(self.targets.items())
            ],
            "injectors": [
                {
                    "name": name,
                    "url": injector.url,
                    "runnable": injector.campaign is not None,
                    "runs_with": injector.campaign and injector.campaign.injector,
                    "description": injector.description,
                    "faults": injector.faults,
                    "targets": [t for t in injector.all + injector.any if t in self.targets],
                    "paper": injector.paper and injector.paper.model_dump(),
                }
                for name, injector in self.injectors.items()
            ],
            "files": sorted(self.findings.read),
            "skipped": [
                {"file": place.file, "line": place.line or None, "reason": reason}
                for place, reason in self.findings.skipped
            ],
        }


def checked_kind(written: str, catalogue: Catalogue) -> str:
    if written.lower() not in (known := catalogue.fault_kinds()):
        raise UserError(f"--kind: there is no kind {written!r}. Use one of: {', '.join(known)}.")
    return written.lower()


def advice_for(findings: Findings, catalogue: Catalogue, kind: str | None = None) -> Advice:
    targets = _detect(findings, catalogue)
    suitable = [
        (name, injector)
        for name, injector in catalogue.injectors.items()
        if injector.suits(targets) and (kind is None or kind in injector.faults)
    ]
    suitable.sort(key=lambda entry: (entry[1].campaign is None, entry[0].casefold()))
    return Advice(findings, targets, dict(suitable))


def _detect(findings: Findings, catalogue: Catalogue) -> dict[str, Detection]:
    detected: dict[str, Detection] = {}
    for name, target in catalogue.targets.items():
        evidence = {
            place
            for clue, places in findings.clues.items()
            if target.is_shown_by(*clue)
            for place in places
        }
        for reached in _with_implied(name, catalogue) if evidence else ():
            detection = detected.setdefault(reached, Detection(set(), set()))
            detection.evidence.update(evidence)
            detection.implied_by.update({name} - {reached})
    return detected


def _with_implied(name: str, catalogue: Catalogue) -> list[str]:
    reached = [name]
    for current in reached:
        reached += [other for other in catalogue.targets[current].implies if other not in reached]
    return reached
