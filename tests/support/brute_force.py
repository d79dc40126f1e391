"""Small models, and their indices by plain sums over every profile and response pattern."""

from dataclasses import dataclass
from itertools import product

import gdmkit
import numpy as np
import polars as pl

TIE = 1e-9


@dataclass
class Truth:
    """A model as plain tables, beside the same model as gdmkit built it."""

    model: gdmkit.Model
    skills: list[str]
    profiles: np.ndarray
    """Admissible profiles × (class, each skill's level)."""
    curves: dict[str, np.ndarray]
    """For each item, profiles × scores."""
    priors: dict[str, np.ndarray]

    def prior(self, group):
        return self.priors.get(group, np.mean(list(self.priors.values()), axis=0))

    def likelihood(self, scores):
        """Rows × profiles, from each item's scores; -1 is missing."""
        padded = {item: np.vstack([p.T, np.ones(len(p))]) for item, p in self.curves.items()}
        return np.prod([padded[item][column] for item, column in scores.items()], axis=0)

    def patterns(self, items):
        scores = np.array(list(product(*(range(self.curves[item].shape[1]) for item in items))))
        return dict(zip(items, scores.T, strict=True))

    def labels(self, items=None):
        """For each target, the label of each profile."""
        mixture, levels = self.profiles[:, 0].any(), self.profiles[:, 1:]
        labels = {
            "profile": np.unique(levels if self.skills else self.profiles, axis=0, return_inverse=True)[1]
        }
        if self.skills:
            signatures = np.hstack([self.curves[item] for item in items or self.curves]).round(12)
            seen = {}
            classes = np.array([seen.setdefault(tuple(row), len(seen)) for row in signatures])
            if (classes := classes[labels["profile"]]).max() < labels["profile"].max():
                labels["equivalence_class"] = classes
        if mixture:
            labels["class"] = self.profiles[:, 0]
        return labels | dict(zip(self.skills, levels.T, strict=True))

    def decide(self, likelihood, prior, rule, items=None):
        """For each target: each row's label, or -1 if it is withheld, and the posterior of every label."""
        posterior = likelihood * prior / (likelihood @ prior)[:, None]
        labels = self.labels(items)
        members = {target: np.eye(own.max() + 1)[own] for target, own in labels.items()}
        margins = {target: posterior @ own for target, own in members.items()}
        given = {target: first_best(margin) for target, margin in margins.items()}
        if not self.skills:
            return {target: (given[target], margins[target]) for target in labels}
        levels = np.unique(self.profiles[:, 1:], axis=0)
        if rule.get("rule") == "marginal":
            for skill, cutoff in rule.get("cutoff", {}).items():
                above = margins[skill][:, ::-1].cumsum(1)[:, -2::-1]
                near = (abs(above - cutoff) < rule.get("indifference", 0)).any(1)
                given[skill] = np.where(near, -1, (above > cutoff * (1 + TIE)).sum(1))
            chosen = np.column_stack([given[skill] for skill in self.skills])
            same = (chosen[:, None] == levels).all(2)
            # A profile that the hierarchy rules out is a label of its own, and is never right.
            impossible = len(levels) + np.ravel_multi_index(chosen.clip(0).T, levels.max(0) + 1)
            given["profile"] = np.where(
                (chosen < 0).any(1), -1, np.where(same.any(1), same.argmax(1), impossible)
            )
            margins["profile"] = np.pad(margins["profile"], [(0, 0), (0, np.prod(levels.max(0) + 1))])
        else:
            mle = rule.get("rule") == "mle"
            merits = {t: margins[t] / (prior @ members[t] if mle else 1) for t in labels}
            order = np.argsort(levels.sum(1), kind="stable")
            given["profile"] = order[first_best(merits["profile"][:, order])]
            given |= dict(zip(self.skills, levels[given["profile"]].T, strict=True))
            if "equivalence_class" in given:
                given["equivalence_class"] = first_best(merits["equivalence_class"])
        return {target: (given[target], margins[target]) for target in labels}

    def chances(self, group, items, rule, form=None):
        """For each target, profiles × (classified, right, classified twice, alike twice)."""
        likelihood = self.likelihood(self.patterns(items))
        labels, found = self.labels(form), {}
        for target, (given, margin) in self.decide(likelihood, self.prior(group), rule, form).items():
            rates = likelihood.T @ (given[:, None] == np.arange(margin.shape[1]))
            right = rates[np.arange(len(rates)), labels[target]]
            found[target] = np.column_stack([rates.sum(1), right, rates.sum(1) ** 2, (rates**2).sum(1)])
        return found

    def respond(self, rng, profiles):
        draws = rng.random((len(self.curves), len(profiles), 1))
        return {
            item: (draw > p.cumsum(1)[profiles, :-1]).sum(1)
            for (item, p), draw in zip(self.curves.items(), draws, strict=True)
        }

    def draw(self, rng, groups):
        """A profile for each examinee of these groups."""
        profiles = np.zeros(len(groups), int)
        for group in sorted(set(groups.tolist())):
            profiles[groups == group] = rng.choice(
                len(self.profiles), (groups == group).sum(), p=self.prior(group)
            )
        return profiles


def first_best(values):
    return (values >= values.max(1, keepdims=True) * (1 - TIE)).argmax(1)


def as_frame(scores, **columns):
    return pl.DataFrame(scores).select(pl.all().replace(-1, None)).with_columns(**columns)


def wang_indices(given, margin, weights, skill):
    """One target's indices, straight from their definitions."""
    issued = given >= 0
    share = weights[issued].sum() / weights.sum()
    given, margin, weights = given[issued], margin[issued], weights[issued] / weights[issued].sum()
    accuracy, consistency = weights @ margin[np.arange(len(given)), given], weights @ (margin**2).sum(1)
    found = {"accuracy": accuracy, "consistency": consistency, "classified": share}
    if skill:
        true, assigned = weights @ margin, np.bincount(given, weights, margin.shape[1])
        found |= {
            "baseline_accuracy": true.max(),
            "kappa": (accuracy - true @ assigned) / (1 - true @ assigned),
        }
        found["error_variance"] = weights @ (margin * (1 - margin)).sum(1) / 2
    if skill and margin.shape[1] == 2:
        spread = np.sqrt(max(1 - 4 * weights @ margin.prod(1), 0))
        found |= {
            "sensitivity": weights @ (margin[:, 1] * (given == 1)) / true[1],
            "specificity": weights @ (margin[:, 0] * (given == 0)) / true[0],
            "accuracy_lower_bound": (1 - spread) / 2,
            "accuracy_upper_bound": (1 + spread) / 2,
        }
    return found


def cui_indices(totals, weight):
    """From the sum of the chances over examinees of that weight."""
    return {
        "accuracy": totals[1] / totals[0],
        "consistency": totals[3] / totals[2],
        "classified": totals[0] / weight,
    }


def make(
    q, model="dina", *, levels=2, categories=2, classes=1, groups=("all",), chain=False, flat=False, seed=1
):
    """A model with random parameters. With `chain`, the first skill is a prerequisite of the second."""
    rng, q = np.random.default_rng(seed), np.array(q)
    skills, items = [f"s{k}" for k in range(q.shape[1])], [f"i{j}" for j in range(len(q))]
    profiles = np.array(list(product(range(classes), *[range(levels)] * len(skills))))
    profiles = profiles[profiles[:, 1] >= profiles[:, 2]] if chain else profiles
    curves, rows = {}, []
    for item, needs in zip(items, q, strict=True):
        curves[item] = np.zeros((len(profiles), categories))
        for latent in range(classes):
            own = profiles[:, 0] == latent
            values, curves[item][own] = _item(rng, model, needs, profiles[own, 1:], categories)
            rows += [(item, name, value, latent + 1) for name, value in values.items()]
    priors = {
        g: np.full(len(profiles), 1 / len(profiles)) if flat else rng.dirichlet([2] * len(profiles))
        for g in groups
    }
    shares = [
        (group, " ".join(map(str, profile[1:])) or str(profile[0] + 1), p, profile[0] + 1)
        for group, prior in priors.items()
        for profile, p in zip(profiles.tolist(), prior.tolist(), strict=True)
    ]
    unused = ["class"] * (classes == 1)
    built = gdmkit.build(
        pl.DataFrame(rows, ["item", "parameter", "estimate", "class"], orient="row").drop(unused),
        pl.DataFrame({"item": items} | dict(zip(skills, q.T, strict=True))) if skills else None,
        profiles=pl.DataFrame(shares, ["group", "profile", "probability", "class"], orient="row").drop(
            unused
        ),
        model=model,
        levels=list(range(levels)) if model == "gdm" else None,
        hierarchy=["s0>s1"] * chain,
    )
    return Truth(built, skills, profiles, curves, priors)


def _item(rng, model, needs, levels, categories):
    if model == "gdm":
        slopes = needs * rng.uniform(1, 2.5, len(needs))
        intercepts = np.cumsum(rng.normal(-slopes @ levels.mean(0), 0.7, categories - 1))
        odds = np.exp(np.r_[0, intercepts] + np.outer(levels @ slopes, np.arange(categories)))
        values = {"intercept" + f"_{x}" * (categories > 2): value for x, value in enumerate(intercepts, 1)}
        return values | {f"slope_s{k}": slopes[k] for k in np.flatnonzero(needs)}, odds / odds.sum(1)[:, None]
    guess, slip, probability = *rng.uniform(0.05, 0.3, 2), rng.uniform(0.1, 0.9)
    success = (
        np.where((levels >= needs).all(1), 1 - slip, guess) if model == "dina" else np.array([probability])
    )
    values = {"guess": guess, "slip": slip} if model == "dina" else {"probability": probability}
    return values, np.column_stack([1 - success, success])


def estimates(table, method, column="estimate"):
    return {row[:3]: row[3] for row in table.filter(method=method)["group", "target", "index", column].rows()}
