"""How often clean samples of ordinary designs draw each finding, from `fit` and from `diagnose`.

python benches/false_alarms.py [--samples 25] [--no-diagnose]

Each sample has new items, and is fitted at the defaults under the model that generated it.
"""

import argparse
import logging
from collections import Counter

import gdmkit
import generator
import numpy as np
import polars as pl


def gated(rng, skills, items, gate):
    q = generator.q_by_sizes(rng, skills, {1: items // 2, 2: items - items // 2})
    guess, slip = rng.uniform(0.1, 0.25, (2, items))

    def draw(examinees):
        masters = generator.masters(rng, examinees, skills)
        chances = guess + (1 - slip - guess) * gate(masters @ q.T / q.sum(axis=1))
        return generator.Examinees(masters, generator.successes(rng, chances))

    return generator.Design(q, draw)


def in_groups(rng):
    design = generator.gdm(rng, generator.q_by_sizes(rng, 3, {1: 15, 2: 9}))

    def draw(examinees):
        drawn = design.draw(examinees)
        drawn.background = {"group": np.arange(examinees) % 4, "weight": rng.lognormal(0, 0.3, examinees)}
        return drawn

    return generator.Design(design.q, draw)


DESIGNS = {
    "dina, 3 skills, 24 items, 500": (lambda rng: gated(rng, 3, 24, np.floor), 500, {"model": "dina"}),
    "gdina, 4 skills, 32 items, 1,000": (lambda rng: gated(rng, 4, 32, np.square), 1000, {"model": "gdina"}),
    "gdm, 3 skills, 24 items, 2,000 weighted in 4 groups": (
        in_groups,
        2000,
        {"group": "group", "weight": "weight"},
    ),
    "2pl, 25 items, 500": (
        lambda rng: generator.one_trait(rng, rng.lognormal(0.2, 0.25, 25), rng.normal(size=25)),
        500,
        {"model": "2pl"},
    ),
}


def findings_of(name, seed, diagnose):
    make, examinees, options = DESIGNS[name]
    design = make(np.random.default_rng([seed, list(DESIGNS).index(name)]))
    drawn = design.draw(examinees)
    items = [f"item{j}" for j in range(len(design.q))]
    responses = pl.DataFrame(drawn.scores, items, orient="row").with_columns(**drawn.background)
    q = pl.DataFrame({"item": items} | {f"skill{k}": column for k, column in enumerate(design.q.T)})
    fit = gdmkit.fit(responses, q, threads=1, **options)
    findings = {("fit", finding.severity, finding.code) for finding in fit.summary.findings}
    if diagnose:
        checks = gdmkit.diagnose(fit, responses, threads=1)
        findings |= {("diagnose", finding.severity, finding.code) for finding in checks.model_fit.findings}
    return findings


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=25, help="of each design")
    parser.add_argument("--no-diagnose", dest="diagnose", action="store_false")
    options = parser.parse_args()
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    concerned = 0
    for name in DESIGNS:
        samples = [findings_of(name, seed, options.diagnose) for seed in range(options.samples)]
        count = sum(any(severity == "concern" for _, severity, _ in sample) for sample in samples)
        concerned += count
        print(f"{name}: {count} of {options.samples} with a concern", flush=True)
        for (command, severity, code), times in sorted(
            Counter(key for sample in samples for key in sample).items()
        ):
            print(f"  {command:9}{severity:8}{code:28}{times:4}")
    print(f"In all, {concerned} of {options.samples * len(DESIGNS)} samples have a concern.")


if __name__ == "__main__":
    main()
