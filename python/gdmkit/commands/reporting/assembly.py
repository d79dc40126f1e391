"""Puts the report together from what a folder holds."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from gdmkit.base.engine import VERSION
from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import counted
from gdmkit.commands.reporting import canvas, check_sections, fit_sections, item_checks, spread
from gdmkit.commands.reporting.breakdown_section import by_unit
from gdmkit.commands.reporting.checks import Checks, as_checks, has_checks, own_checks, same_responses
from gdmkit.commands.reporting.index_section import indices
from gdmkit.commands.reporting.item_section import parameters
from gdmkit.commands.reporting.link_section import link
from gdmkit.commands.reporting.option_section import options
from gdmkit.commands.reporting.outcome import Outcome, as_outcome
from gdmkit.commands.reporting.page import Block, Command, Section, model_name, render, rest
from gdmkit.commands.reporting.regression_section import regression
from gdmkit.commands.reporting.scale_section import conversion_and_information, scale_and_levels
from gdmkit.commands.reporting.selection_section import proposal, selection_of
from gdmkit.commands.reporting.skill_section import one_score
from gdmkit.commands.reporting.survey_section import replication
from gdmkit.commands.selection.result import SelectionRecord
from gdmkit.results.text import sizes
from gdmkit.results.text_table import TextTable

_MOST_INPUTS = 20
_MARKS = {"concern": "Concern", "look": "Look into", "note": "Note", "sound": "Sound", "result": "Result"}
"""In the order in which they are listed."""
_NOTED_ELSEWHERE = ("skills_alike", "linked_mean", "anchors_untested", "link_error_unknown")
_SETTINGS = (
    *(
        "model",
        "structure",
        "hierarchy",
        "monotone",
        "prior",
        "rule",
        "estimator",
        "unscored",
        "group",
        "weight",
        "frequency",
        "psu",
    ),
    *("covariate", "missing", "starts", "seed", "tolerance"),
)


class _Entry(NamedTuple):
    """A line of the findings, with the number of the section that explains it."""

    mark: str
    headline: str
    detail: str
    place: int


def _entries(sections: list[Section], findings: list[Finding]) -> list[_Entry]:
    """What the sections conclude, the gravest first. Other warnings lead to the last, the record."""
    lines: dict[str, tuple[str, int]] = {}
    for place, section in enumerate(sections, 1):
        lines |= {finding.text: (finding.severity, place) for finding in section.findings}
        lines |= dict.fromkeys(section.sound, ("sound", place))
        lines |= dict.fromkeys(section.results, ("result", place))
    for finding in findings:
        if finding.severity != "note":
            lines.setdefault(finding.text, (finding.severity, len(sections)))
    entries = []
    for text, (mark, number) in lines.items():
        headline, *detail = re.split(r"(?<=\.) ", text, maxsplit=1)
        entries.append(_Entry(mark, headline, "".join(detail), number))
    return sorted(entries, key=lambda entry: list(_MARKS).index(entry.mark))


def _left_out(outcome: Outcome, folder: Path) -> Section:
    def named(role: str) -> list[str]:
        """The files without their folders, or a placeholder for what was many files or no file."""
        names = [Path(source.name).name for source in outcome.summary.inputs if source.role == role]
        return names if 0 < len(names) <= 3 and all(Path(name).suffix for name in names) else [role.upper()]

    here = folder.resolve().name
    model = [f"{here}/model.json"] if outcome.fitted else named("model")
    command = shlex.join(["gdmkit", "diagnose", *model, *named("responses"), "--out", here])
    why = (
        f"The diagnostics in this folder are of another model{'' if outcome.fitted else ' or sitting'}"
        if has_checks(folder)
        else "This folder has no diagnostics"
    )
    text = f"{why}, so the report leaves out model, item and person fit, the Q-matrix, DIF, drift and the "
    text += "comparison with one score. To add them, run this with each file's path, and then "
    text += "`gdmkit report` again:"
    finding = look(
        "not_diagnosed", "The model's fit has not been checked. Run `gdmkit diagnose` to add that here."
    )
    return Section("diagnostics", "Diagnostics", [text, Command(command)], [finding])


def _record(outcome: Outcome | None, checks: Checks | None, selection: SelectionRecord | None) -> Section:
    blocks: list[Block] = []
    inputs = [*(outcome.summary.inputs if outcome else ()), *(checks.fit.inputs if checks else ())]
    inputs += selection.inputs if selection else ()
    if outcome:
        summary, rows = outcome.summary, []
        settings = summary.settings | {"standard errors": summary.standard_errors}
        for name in (*_SETTINGS, "standard errors"):
            if value := settings.get(name):
                rows.append([name, ", ".join(map(str, value)) if isinstance(value, list) else str(value)])
        rows.append(["written by", f"gdmkit {summary.version} {summary.command}"])
        if summary.made:
            rows.append(["made (UTC)", summary.made.replace("T", " ").removesuffix("Z")])
        blocks += [
            TextTable(["setting", "value"], rows, note="summary.json has every setting.", words=2),
            *(
                entry.text
                for entry in summary.findings
                if entry.severity == "note" and entry.code not in _NOTED_ELSEWHERE
            ),
        ]
    # Only the names, since a report travels further than the layout of somebody's disk should.
    files = list(
        {
            source.sha256: [source.role, Path(source.name).name, source.sha256[:16]] for source in inputs
        }.values()
    )
    note = rest(min(len(files), _MOST_INPUTS), len(files), "summary.json")
    blocks.append(TextTable(["input", "name", "SHA-256 begins"], files[:_MOST_INPUTS], note=note, words=3))
    return Section("record", "Record of the run", blocks)


def _sections(outcome: Outcome | None, checks: Checks | None, new_sitting: bool) -> list[Section | None]:
    sections: list[Section | None] = []
    if outcome:
        makers = (
            fit_sections.convergence,
            link,
            fit_sections.mastery,
            replication,
            regression,
            by_unit,
            fit_sections.profiles,
        )
        sections += [make(outcome) for make in makers]
        sections.append(indices(outcome, checks.every_finding if checks else []))
        sections += [scale_and_levels(outcome), conversion_and_information(outcome)]
    if checks:
        sections += [
            one_score(outcome, checks, spread.of_checks(checks)),
            check_sections.model_fit(checks),
            item_checks.item_fit(checks),
            item_checks.q_matrix(checks),
            item_checks.shifts(checks, "dif") if checks.grouped else None,
            # Only an anchored item can drift from the responses that the model was fitted to.
            item_checks.shifts(checks, "drift") if new_sitting or checks.findings("drift") else None,
            check_sections.person_fit(checks),
        ]
    elif outcome:
        sections.append(one_score(outcome, None, spread.of_examinees(outcome)))
    return sections


def _too_few(outcome: Outcome) -> bool:
    summary = outcome.summary
    return not outcome.fitted and 0 < summary.examinees < summary.settings.get("min_unit", 0)


def report_html(folder: Path) -> str:
    selection = selection_of(folder)
    alone = (selection or has_checks(folder)) and not (folder / "summary.json").exists()
    outcome = None if alone else as_outcome(folder)
    checks = own_checks(outcome) if outcome else as_checks(folder) if has_checks(folder) else None
    remarks = []
    if outcome and checks and not same_responses(outcome, checks.fit.inputs):
        remarks.append(
            f"The diagnostics are of other responses ({counted(checks.fit.examinees, 'examinee')}) than the "
            "mastery rates, profiles and indices."
        )
    new_sitting = bool(remarks) or not (outcome and outcome.fitted)
    withheld = outcome is not None and _too_few(outcome)
    if withheld:
        remarks.append("So few examinees were scored that no figure about them is shown.")
    with canvas.defaults():
        sections = [] if withheld else _sections(outcome, checks, new_sitting)
        sections.append(proposal(selection, folder) if selection else None)
    if outcome:
        sections += [None if checks else _left_out(outcome, folder), options(outcome), parameters(outcome)]
        summary = outcome.summary
        facts = [
            model_name(summary.model) + ("" if outcome.fitted else ", frozen"),
            *sizes(summary, outcome.indices),
        ]
        if len(summary.groups) > 1 and (column := summary.settings.get("group")):
            facts[-1] += f" by {column}"
        if silent := not outcome.weighted and summary.rows - summary.examinees:
            remarks.append(
                f"{counted(silent, 'row')} with no result {'is' if silent == 1 else 'are'} left out."
            )
    elif checks:
        facts = [model_name(checks.fit.model), counted(checks.fit.examinees, "examinee")]
    elif selection:
        facts = [counted(selection.examinees, "examinee"), counted(len(selection.items), "item")]
    kind = "Diagnostic" if checks else "Selection"
    if outcome:
        kind = "Calibration" if outcome.fitted else "Scoring"
    kept = [section for section in (*sections, _record(outcome, checks, selection)) if section]
    findings = [*(outcome.summary.findings if outcome else ()), *(checks.every_finding if checks else ())]
    return render(
        "report.html",
        title=folder.resolve().name,
        kind=kind,
        facts=facts,
        remarks=remarks,
        entries=_entries(kept, findings),
        marks=_MARKS,
        sections=kept,
        version=VERSION,
    )
