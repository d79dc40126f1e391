"""The formulas of docs/models.md in plain numpy: data drawn from them, and their likelihood."""

from dataclasses import dataclass, field, replace
from itertools import combinations, product

import gdmkit
import numpy as np
import polars as pl

DIAGNOSTIC = ["dina", "dino", "gdina", "lcdm", "llm", "acdm", "rrum"]
Q3 = [[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 3 + [[1, 1, 0], [1, 0, 1], [0, 1, 1], [1, 1, 1]]
Q2 = [[1, 0], [0, 1]] * 5 + [[1, 1]] * 2
GRID = np.linspace(-6, 6, 61)


def fit(responses, q=None, **options):
    return gdmkit.fit(responses, q, **{"se": False, "cui": False} | options)


def warned(result, *words):
    return any(all(word in warning for word in words) for warning in result.summary.warnings)


def estimates(result, parameter):
    """Of one item parameter, or of one parameter of the structure, in the table's order."""
    rows = result.items.filter(parameter=parameter)
    return (rows if len(rows) else result.structure.filter(parameter=parameter))["estimate"].to_numpy()


def without_difficulties(items):
    """The rows of items.csv that are parameters."""
    return items.filter(~pl.col("parameter").str.contains(r"^b(_\d+)?$"))


def expit(x):
    return 1 / (1 + np.exp(-x))


def normal(levels, means=0, covariance=None):
    points = np.array(list(product(*levels))) - means
    precision = np.linalg.inv(np.eye(len(levels)) if covariance is None else np.atleast_2d(covariance))
    density = np.exp(-((points @ precision) * points).sum(axis=1) / 2)
    return density / density.sum()


def _binary(model, p, has):
    """The chance of success in a diagnostic model. `has` holds the needed skills' levels by name."""
    if model in ("dina", "dino"):
        able = (np.all if model == "dina" else np.any)(list(has.values()), axis=0)
        return np.where(able, 1 - p["slip"], p["guess"])
    if model == "rrum":
        return p["baseline"] * np.prod([p[f"penalty_{k}"] ** (1 - a) for k, a in has.items()], axis=0)
    total = p["intercept"] + sum(p.get(f"slope_{k}", 0) * a for k, a in has.items())
    for size in range(2, len(has) + 1):
        for skills in combinations(has, size):
            total = total + p.get("interaction_" + ":".join(skills), 0) * np.prod([has[k] for k in skills], 0)
    return expit(total) if model in ("lcdm", "llm") else total


@dataclass
class Plain:
    """A model. `items` holds the parameters by item, class and group (None: all groups)."""

    model: str
    q: list
    levels: list
    categories: int = 2
    classes: int = 1
    projection: str = "product"
    item_models: dict = field(default_factory=dict)
    designs: dict = field(default_factory=dict)
    """By item: a function from the profiles' scores to its terms by name."""
    items: dict = field(default_factory=dict)
    priors: dict = field(default_factory=dict)
    severities: dict = field(default_factory=dict)

    @property
    def names(self):
        return [f"i{j + 1}" for j in range(len(self.q))]

    @property
    def skills(self):
        return list("ABCDEFGH"[: len(self.levels)])

    @property
    def profiles(self):
        return np.array(list(product(*self.levels)), dtype=float)

    @property
    def q_frame(self):
        columns = dict(zip(self.skills, np.array(self.q, dtype=float).T, strict=True))
        return pl.DataFrame({"item": self.names} | columns) if columns else None

    def curve(self, column, latent, group):
        """Profiles × scores."""
        item, *facets = column.split("|")
        p = self.items[item, latent, None] | self.items.get((item, latent, group), {})
        model, q, a = self.item_models.get(item, self.model), self.q[self.names.index(item)], self.profiles
        suffixes = [""] if self.categories == 2 else [f"_{x}" for x in range(1, self.categories)]
        if model == "lca":
            above = [p["probability" + suffix] for suffix in suffixes]
            return np.array([[1 - sum(above), *above]])
        if model in DIAGNOSTIC:
            success = _binary(model, p, {k: a[:, i] for i, k in enumerate(self.skills) if q[i]})
            return np.column_stack([1 - success, success])
        h = np.minimum(q, a) if self.projection == "min" else q * a
        terms = {f"slope_{k}": h[:, i] for i, k in enumerate(self.skills) if q[i]}
        terms = self.designs[item](a) if item in self.designs else terms
        if model in ("3pl", "grm"):
            rise, guess = sum(p[name] * term for name, term in terms.items()), p.get("guess", 0)
            reaching = [guess + (1 - guess) * expit(p["intercept" + suffix] + rise) for suffix in suffixes]
            return -np.diff(reaching, axis=0, prepend=1, append=0).T
        severity, odds = sum(self.severities[level] for level in facets), [np.ones(len(a))]
        for x, suffix in enumerate(suffixes, 1):
            slopes = [p[name + suffix] if model == "gdm-nominal" else x * p[name] for name in terms]
            rise = sum(slope * term for slope, term in zip(slopes, terms.values(), strict=True))
            odds.append(np.exp(p["intercept" + suffix] + rise - x * severity) * odds[0])
        return np.array(odds).T / np.sum(odds, axis=0)[:, None]

    def curves(self, column, group):
        return np.concatenate([self.curve(column, latent, group) for latent in range(self.classes)])

    def draw(self, examinees, seed=1, columns=None):
        """That many examinees of each group."""
        rng, parts = np.random.default_rng(seed), []
        for group, prior in self.priors.items():
            profiles = rng.choice(len(prior), examinees, p=prior)
            part = {} if group == "all" else {"group": [group] * examinees}
            for column in columns or self.names:
                below = self.curves(column, group).cumsum(axis=1)[profiles, :-1]
                part[column] = (rng.random((examinees, 1)) > below).sum(axis=1)
            parts.append(pl.DataFrame(part))
        return pl.concat(parts)

    def posteriors(self, responses):
        """The joint probabilities of each examinee's responses with each profile."""
        columns = [name for name in responses.columns if name.split("|")[0] in self.names]
        scores = responses.select(columns).fill_null(-1).to_numpy()
        groups = responses["group"].to_numpy() if "group" in responses else np.full(len(scores), "all")
        joint = np.empty((len(scores), self.classes * len(self.profiles)))
        for group in set(groups):
            own = np.tile(self.priors[group], ((groups == group).sum(), 1))
            for column, x in zip(columns, scores[groups == group].T, strict=True):
                own *= np.vstack([self.curves(column, group).T, np.ones(own.shape[1])])[x]
            joint[groups == group] = own
        return joint

    def log_likelihood(self, responses):
        weight = pl.col("weight") / pl.col("weight").mean() if "weight" in responses else pl.lit(1.0)
        patterns = responses.with_columns(weight=weight).group_by(pl.exclude("weight")).sum()
        return patterns["weight"].to_numpy() @ np.log(self.posteriors(patterns).sum(axis=1))

    def as_reported(self, result):
        """The same design, with the values of a fit's items.csv and profiles.csv."""
        items, priors, severities = {}, {}, {}
        for row in without_difficulties(result.items).iter_rows(named=True):
            if row["parameter"] == "severity":
                severities[row["item"].split("|")[1]] = row["estimate"]
            else:
                key = row["item"], row.get("class", 1) - 1, row.get("group")
                items.setdefault(key, {})[row["parameter"]] = row["estimate"]
        shape = [len(scores) for scores in self.levels]
        for row in result.profiles.iter_rows(named=True):
            prior = priors.setdefault(row["group"], np.zeros((self.classes, *shape)))
            levels = map(int, row["profile"].split()) if shape else ()
            prior[row.get("class", 1) - 1, *levels] = row["probability"]
        priors = {group: prior.ravel() for group, prior in priors.items()}
        return replace(self, items=items, priors=priors, severities=severities)

    def fit(self, responses, **options):
        """A fit whose reported parameters are checked to give its reported likelihood."""
        own = {"model": self.model, "classes": self.classes, "item_models": self.item_models}
        own |= {"levels": dict(zip(self.skills, self.levels, strict=True)), "projection": self.projection}
        own |= {name: name for name in ("group", "weight") if name in responses}
        result = fit(responses, self.q_frame, **own | options)
        assert result.summary.converged
        plain = self.as_reported(result).log_likelihood(responses)
        assert abs(plain - result.summary.log_likelihood) < 1e-7 * abs(plain)
        return result


def _parameters(plain, model, q, rng):
    skills, u = [k for k, entry in zip(plain.skills, q, strict=True) if entry], rng.uniform
    suffixes = [""] if plain.categories == 2 else [f"_{x}" for x in range(1, plain.categories)]
    if model in ("dina", "dino"):
        return {"guess": u(0.1, 0.25), "slip": u(0.1, 0.25)}
    if model == "rrum":
        return {"baseline": u(0.8, 0.9)} | {f"penalty_{k}": u(0.15, 0.3) ** (1 / len(skills)) for k in skills}
    if model in DIAGNOSTIC:
        terms = [f"slope_{k}" for k in skills]
        sets = [s for size in range(2, len(skills) + 1) for s in combinations(skills, size)]
        terms += ["interaction_" + ":".join(s) for s in sets if model in ("gdina", "lcdm")]
        low, rise = (u(-2, -1.2), u(2.8, 3.4)) if model in ("lcdm", "llm") else (u(0.1, 0.2), u(0.6, 0.7))
        shares = rng.dirichlet([8] * len(terms))
        return {"intercept": low} | dict(zip(terms, rise * shares, strict=True))
    slopes = {k: 1.0 if model in ("rasch", "pcm", "facets") else u(0.9, 1.5) / len(skills) for k in skills}
    middle = (
        np.minimum(q, plain.profiles).mean(0) if plain.projection == "min" else q * plain.profiles.mean(0)
    )
    centre = sum(slope * middle[plain.skills.index(k)] for k, slope in slopes.items())
    p = {"intercept" + suffix: u(-0.8, 0.8) - x * centre for x, suffix in enumerate(suffixes, 1)}
    if model == "3pl":
        p["guess"] = u(0.15, 0.25)
    if model == "grm":
        p = {name: p[name] / 2 - 1.5 * (x - (len(p) - 1) / 2) for x, name in enumerate(p)}
    if model == "gdm-nominal":
        return p | {f"slope_{k}{suffix}": u(0.5, 2) for k in skills for suffix in suffixes}
    return p | {f"slope_{k}": slope for k, slope in slopes.items()}


def example(model, q=Q3, levels=None, priors=None, seed=0, **others):
    """A model with plausible parameters. Its classes differ in which items they find easy."""
    rng, skills = np.random.default_rng(seed), len(q[0])
    levels = levels or [[0, 1] if model in DIAGNOSTIC else [-1, 1]] * skills
    plain = Plain(model, q, [list(scores) for scores in levels], **others)
    for (j, item), latent in product(enumerate(plain.names), range(plain.classes)):
        if model == "lca":
            liked = min(
                (j % plain.classes < latent) + (j + latent) % 2 * (plain.categories - 2), plain.categories - 1
            )
            chances = rng.dirichlet([20 + 100 * (x == liked) for x in range(plain.categories)])[1:]
            names = (
                [f"probability_{x}" for x in range(1, plain.categories)]
                if len(chances) > 1
                else ["probability"]
            )
            p = dict(zip(names, chances, strict=True))
        else:
            p = _parameters(plain, plain.item_models.get(item, model), q[j], rng)
            if plain.classes > 1 and "intercept" in p:
                p["intercept"] += 1.5 * (-1) ** (j // skills + latent) + 0.6 * latent
        plain.items[item, latent, None] = p
    plain.priors = priors or {"all": rng.dirichlet([15] * plain.classes * len(plain.profiles))}
    return plain
