"""What the options and the Q-matrix say of a model, settled and vetted before any response is read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod
from typing import TypeVar

import numpy as np

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, note
from gdmkit.base.problems import listing, nearest
from gdmkit.base.words import fold
from gdmkit.design.description import (
    PROFILES,
    Description,
    ModelName,
    Polytomous,
    Projection,
    Rule,
    Skill,
    Structure,
)
from gdmkit.design.grids import default_grid, takes_any_grid
from gdmkit.design.lattice import closure
from gdmkit.design.models import MODELS, all_effects
from gdmkit.design.scales import Scale
from gdmkit.io.qmatrix import QMatrix, read_q
from gdmkit.options.classifying import RuleOptions
from gdmkit.options.commands import FitOptions

T = TypeVar("T")

_LOCATED = 8
"""An IRT model with at most this many levels, and no normal density, has located classes."""
_RESERVED = ("profile", "equivalence_class", "class")


@dataclass(frozen=True)
class ModelOptions:
    model: ModelName
    polytomous: Polytomous | None
    q: QMatrix | None
    skills: list[Skill]
    continuous: bool
    projection: Projection
    hierarchy: list[tuple[str, str]]
    classes: int
    structure: Structure
    rule: Rule
    anchor: Description | None

    @property
    def scale(self) -> Scale | None:
        """An anchored fit is on its anchor's scale."""
        return self.anchor.scale if self.anchor else None


def spelled(name: str, names: Sequence[str], option: str, kind: str) -> str:
    """The known name that a user means, whatever the letter case."""
    matches = [name] if name in names else [known for known in names if fold(known) == fold(name)]
    if len(matches) != 1:
        raise InputError(f"{option} names {name!r}, which is no {kind}. {nearest(name, names)}".strip())
    return matches[0]


def by_name(given: Mapping[str, T], names: Sequence[str], option: str, kind: str) -> dict[str, T]:
    """Values under the known names. The name `*` gives a value to all the others."""
    every = dict.fromkeys(names, given["*"]) if "*" in given else {}
    return every | {spelled(name, names, option, kind): value for name, value in given.items() if name != "*"}


def draft(spec: FitOptions, anchor: Description | None) -> ModelOptions:
    model = spec.model or (anchor.model if anchor else "gdm")
    family = MODELS[model].family
    polytomous = spec.polytomous or (anchor.polytomous if anchor else None)
    _vet_polytomous(model, polytomous)
    q = _q_matrix(spec, model, polytomous == "sequential", anchor)
    projection = spec.projection or (anchor.projection if anchor else "product")
    names = q.skills if q else [] if family == "lca" else anchor.skill_names if anchor else ["theta"]
    taken = (*_RESERVED, "id", "group") if family == "irt" else _RESERVED
    if reserved := [name for name in names if name in taken]:
        raise InputError(
            f"A skill cannot be called {listing(reserved)}: the results use that name. Rename it in Q."
        )
    kinds = [model, *spec.item_models.values()]
    if polytomous and polytomous != "sequential":
        kinds.append(polytomous)
    _vet_models(spec, kinds, q, projection)
    anchored = [item.model for item in anchor.items] if anchor else []
    if spec.guess_prior and not any(MODELS[kind].guesses for kind in (*kinds, *anchored)):
        raise InputError("--guess-prior is for the guess of 3pl items, and there are none. Leave it out.")
    if family == "lca":
        _vet_lca(spec, anchor)
    skills = _skills(spec, names, kinds, q, projection, anchor)
    classes = spec.classes or (anchor.classes if anchor else 1)
    _refuse_vast(skills, classes, q)
    usual: Structure = "normal" if family == "irt" else "saturated"
    structure = spec.structure or (anchor.structure if anchor else usual)
    on_grid = any(
        len(skill.levels) > _LOCATED or skill.levels == default_grid(len(names)) for skill in skills
    )
    continuous = family == "irt" and (structure == "normal" or on_grid)
    if continuous and spec.hierarchy:
        raise InputError(
            f"--hierarchy orders skills, but --model {model} has continuous traits. Leave it out."
        )
    if continuous and spec.mean_slope == 0:
        raise InputError("--mean-slope 0 leaves the unit of a trait unfixed. Give another value, such as 1.")
    hierarchy = _hierarchy(spec.hierarchy, names) or (anchor.hierarchy if anchor else [])
    recorded = anchor.rule if anchor else Rule()
    if recorded.scoring_prior == "covariates" and not spec.covariate:
        recorded = recorded.model_copy(update={"scoring_prior": "group"})
    rule = decision_rule(spec, names, recorded, continuous)
    model_options = ModelOptions(
        model, polytomous, q, skills, continuous, projection, hierarchy, classes, structure, rule, anchor
    )
    if anchor:
        _vet_anchor(model_options, anchor, spec.facet)
    return model_options


def _vet_polytomous(model: str, polytomous: Polytomous | None) -> None:
    if polytomous and model in ("lca", "facets"):
        raise InputError(
            f"--model {model} has its own model for any number of scores. Leave out --polytomous."
        )
    if polytomous and polytomous != "sequential" and not _compatible([model, polytomous]):
        suited = "gpcm, pcm, grm" if MODELS[model].family == "irt" else "gdm"
        raise InputError(
            f"--model {model} and --polytomous {polytomous} do not share one kind of skill. With {model}, "
            f"--polytomous is {suited} or sequential."
        )


def _vet_lca(spec: FitOptions, anchor: Description | None) -> None:
    if not (spec.classes or anchor):
        raise InputError("--model lca needs the number of latent classes. Add --classes.")
    given = {
        "--levels": spec.levels,
        "--structure": spec.structure not in (None, "saturated"),
        "--hierarchy": spec.hierarchy,
        "--monotone": spec.monotone,
    }
    if idle := [option for option, value in given.items() if value]:
        raise InputError(
            f"--model lca has unordered classes and no skills, so {' and '.join(idle)} cannot apply. "
            "For ordered classes, use --model gdm with a --levels score for each."
        )


def _vet_anchor(model_options: ModelOptions, anchor: Description, facets: list[str]) -> None:
    """Refuse a model in which the anchor's parameters would mean something else."""
    any_grid = model_options.continuous and takes_any_grid(anchor)
    saturated = any(MODELS[item.model].terms is all_effects for item in anchor.items)
    names = anchor.skill_names
    differs = {
        "--levels": model_options.skills != anchor.skills and not any_grid,
        "--classes": model_options.classes != anchor.classes,
        "--projection": model_options.projection != anchor.projection,
        "--hierarchy": saturated
        and closure(names, model_options.hierarchy) != closure(names, anchor.hierarchy),
    }
    if options := [option for option, different in differs.items() if different]:
        raise InputError(
            f"The anchor was fitted with other {' and '.join(options)}, so its parameters would mean "
            "something else here. Leave out the option, which then defaults to the anchor's."
        )
    if [*map(fold, facets)] != [*map(fold, anchor.facets)]:
        raise InputError(
            f"The anchor has the facets {listing(anchor.facets) or 'none'}. Give --facet for the same, in "
            "that order."
        )


def _q_matrix(spec: FitOptions, model: str, sequential: bool, anchor: Description | None) -> QMatrix | None:
    family = MODELS[model].family
    if anchor and not _compatible([model, anchor.model]):
        raise InputError(
            f"The anchor is a {anchor.model} model, and --model {model} has another kind of skill. Leave out "
            "--model."
        )
    if spec.q is None:
        if spec.skill_columns:
            raise InputError("skill_columns names columns of the Q-matrix. Add --q, or leave it out.")
        if family == "lca" or (family == "irt" and (anchor is None or len(anchor.skills) == 1)):
            return None
        if anchor is None:
            raise InputError(f"--model {model} needs a Q-matrix. Add --q, or choose an IRT model or lca.")
        raise InputError("Add --q, with a row for each item of this form, anchored or new.")
    q = read_q(spec.q, spec.skill_columns, sequential)
    if family == "lca":  # Q only names the items.
        return replace(q, skills=[], entries=q.entries[:, :0])
    if anchor is None:
        return q
    if sorted(map(fold, q.skills)) != sorted(map(fold, anchor.skill_names)):
        raise InputError(
            f"The anchor has the skills {listing(anchor.skill_names)}, but Q has {listing(q.skills)}."
        )
    order = [[*map(fold, q.skills)].index(fold(name)) for name in anchor.skill_names]
    steps = {item: rows[:, order] for item, rows in q.steps.items()}
    return replace(q, skills=anchor.skill_names, entries=q.entries[:, order], steps=steps)


def _compatible(kinds: Iterable[str]) -> bool:
    """Whether items of these models can measure the same skills."""
    families = {MODELS[kind].family for kind in kinds}
    return len(families) == 1 or families == {"gdm", "diagnostic"}


def _vet_models(spec: FitOptions, kinds: Sequence[str], q: QMatrix | None, projection: Projection) -> None:
    families = {MODELS[kind].family for kind in kinds}
    if not _compatible(kinds):
        raise InputError(
            f"The models {listing(dict.fromkeys(kinds))} do not share one kind of skill. Check item_models."
        )
    if ("facets" in kinds) != bool(spec.facet):
        raise InputError(
            "--model facets and --facet go together: name the rater's column, as in --facet rater."
        )
    if projection == "min" and families != {"gdm"}:
        raise InputError("--projection min suits --model gdm and gdm-nominal only. Leave it out.")
    if q and "diagnostic" in families and not np.isin(q.every_row, (0, 1)).all():
        raise InputError(
            f"{q.origin} has entries other than 0 and 1, which --model {kinds[0]} cannot use. "
            "--model gdm takes real entries, and with --projection min the level that an item needs."
        )
    if q and projection == "min" and ((q.every_row < 0) | (q.every_row % 1 != 0)).any():
        raise InputError(
            f"Under --projection min, {q.origin} must hold whole numbers from 0: the levels needed."
        )


def _skills(
    spec: FitOptions,
    names: list[str],
    kinds: Iterable[str],
    q: QMatrix | None,
    projection: Projection,
    anchor: Description | None,
) -> list[Skill]:
    families = {MODELS[kind].family for kind in kinds}
    given = by_name(spec.levels, names, "levels", "skill")
    levels = ({skill.name: skill.levels for skill in anchor.skills} if anchor else {}) | given
    if "diagnostic" in families:
        if any(scores != [0, 1] for scores in levels.values()):
            remedy = "Leave out --levels, or use" if given else "The anchor has others, so use"
            raise InputError(f"The models dina to rrum always have the levels 0,1. {remedy} --model gdm.")
        usual = [0.0, 1.0]
    elif "irt" in families:
        usual = default_grid(len(names))
    elif q and projection == "min":
        usual = [float(level) for level in range(int(np.clip(q.entries.max(), 1, PROFILES)) + 1)]
    else:
        usual = [-1.0, 1.0]
    if projection == "min" and any(scores[0] < 0 for scores in given.values()):
        raise InputError("--projection min takes no negative levels. Give --levels from 0, or leave it out.")
    return [Skill(name=name, levels=levels.get(name, usual)) for name in names]


def _refuse_vast(skills: list[Skill], classes: int, q: QMatrix | None) -> None:
    profiles = classes * prod(len(skill.levels) for skill in skills)
    if profiles > PROFILES:
        if q and len(q.skills) > len(q.entries):
            raise q.transposed(f"it has {len(q.skills):,} columns for only {len(q.entries):,} rows")
        levels = max(len(skill.levels) for skill in skills)
        room = PROFILES // classes
        fewer_levels = int(room ** (1 / len(skills)) + 1e-9)
        ways = [f"{int(np.log(room) / np.log(levels) + 1e-9)} skills of {levels:,} levels"]
        if fewer_levels > 1:
            ways.append(f"these {len(skills)} with {fewer_levels:,} levels each (--levels)")
        shown = f"{profiles:,}" if profiles < 10**15 else f"over 10^{len(f'{profiles:b}') * 3 // 10 - 1}"
        source = f" The skills are the columns of {q.origin}: {listing(q.skills, 4)}." if q else ""
        raise InputError(
            f"The model has {shown} profiles, and the limit is {PROFILES:,}. What would fit: "
            f"{' or '.join(ways)}.{source}"
        )


def _hierarchy(chains: list[str], skills: list[str]) -> list[tuple[str, str]]:
    pairs: list[tuple[str, str]] = []
    for chain in chains:
        if ">" not in chain:
            raise InputError(
                f"--hierarchy {chain} has no '>'. A shell takes > for redirection, so quote it: --hierarchy "
                "'A>B'."
            )
        names = [spelled(name, skills, "--hierarchy", "skill") for name in chain.split(">")]
        pairs += pairwise(names)
    closure(skills, pairs)  # Refuses a cycle.
    return list(dict.fromkeys(pairs))


def decision_rule(options: RuleOptions, skills: list[str], recorded: Rule, continuous: bool) -> Rule:
    """The rule that the options ask for. What they leave open stays as recorded."""
    by_skill = bool(options.cutoff or options.indifference)
    if by_skill and (options.rule not in (None, "marginal") or continuous or not skills):
        raise InputError(
            "--cutoff and --indifference decide skill by skill: they need skills and --rule marginal."
        )
    if continuous and options.rule and "rule" not in options.from_spec:
        raise InputError(
            "--rule classifies skills, and this model has continuous traits. Choose their estimator instead: "
            "--estimator mle, or eap, map, wle or summed."
        )
    method = options.rule or ("marginal" if by_skill else recorded.method)
    prior = options.scoring_prior or recorded.scoring_prior
    estimator = options.estimator or (None if "estimator" in options.taken_back else recorded.estimator)
    if method != "marginal":
        return Rule(method=method, scoring_prior=prior, estimator=estimator)
    indifference = recorded.indifference if options.indifference is None else options.indifference
    cutoffs = dict.fromkeys(skills if indifference else (), 0.5) | recorded.cutoffs
    cutoffs |= by_name(options.cutoff, skills, "--cutoff", "skill")
    return Rule(
        method=method, cutoffs=cutoffs, indifference=indifference, scoring_prior=prior, estimator=estimator
    )


def under_rule(description: Description, options: RuleOptions) -> Description:
    """A saved model with the rule that the options ask for."""
    rule = decision_rule(options, description.skill_names, description.rule, description.continuous)
    changed = description.model_copy(update={"rule": rule})
    if fault := changed.estimator_fault() or changed.prior_fault():
        raise InputError(f"{fault}.")
    return changed


def idle_rule_findings(options: RuleOptions, description: Description) -> list[Finding]:
    """A spec or a model of release 0.1.0 may hold a rule for traits, which never used one."""
    if not (description.continuous and (options.rule or description.rule.method != "map")):
        return []
    text = (
        f"The recorded rule {description.rule.method} is for skills, and changes nothing about a trait. "
        "--estimator mle, map, wle or summed chooses how a trait is estimated."
    )
    return [note("rule_without_skills", text)]
