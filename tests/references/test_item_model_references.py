"""3PL, graded, mixed and sequential fits of real data give what mirt and GDINA get on them."""

import gdmkit
import numpy as np
import polars as pl
import pytest

RENAMED = {"g": "guess", "slope": "slope_theta"}
WELL_DETERMINED = 1.0
"""The largest standard error of a parameter that is compared."""


def options_of(name, folder):
    if name == "sat12":
        return {"model": "3pl", "key": folder / "key.csv", "missing": 8}
    if name == "austwn":
        models = dict(pl.read_csv(folder / "items.csv").iter_rows())
        binary = {item: model for item, model in models.items() if model == "2pl"}
        return {"model": "3pl", "polytomous": "gpcm", "item_models": binary, "items": list(models)}
    if name == "survey":
        return {"model": "grm", "items": pl.read_csv(folder / "q.csv")["item"].to_list()}
    return {"model": "grm"}


@pytest.mark.parametrize(
    ("name", "label"), [("sat12", "3pl"), ("science", "graded"), ("survey", "graded"), ("austwn", "mixed")]
)
def test_an_irt_fit_is_mirts(shared, name, label):
    folder = shared / "data" / name
    references = shared / "reference" / "more"
    fit = gdmkit.fit(folder / "responses.csv", se_method="observed", **options_of(name, folder))
    expected = pl.read_csv(references / f"{name}_irt_fits.csv").filter(fit=label).row(0, named=True)
    assert fit.summary.converged
    assert fit.summary.parameters == expected["parameters"]
    assert fit.summary.log_likelihood == pytest.approx(expected["log_likelihood"], abs=0.01)

    ours = {(item, parameter): rest for item, parameter, *rest in fit.items[:, :4].iter_rows()}
    table = pl.read_csv(references / f"{name}_{label}_items.csv")
    compared = 0
    for row in table.iter_rows(named=True):
        if max(value or 0 for column, value in row.items() if column.startswith("se_")) > WELL_DETERMINED:
            continue
        for column, value in row.items():
            if isinstance(value, float) and not column.startswith("se_"):
                estimate, se = ours[row["item"], RENAMED.get(column, column)]
                # The difficulty of an item with hardly any slope is anywhere.
                assert se > WELL_DETERMINED or estimate == pytest.approx(value, abs=0.005), (
                    row["item"],
                    column,
                )
                theirs = row["se_logit_g"] * value * (1 - value) if column == "g" else row.get(f"se_{column}")
                assert theirs is None or se == pytest.approx(theirs, rel=0.01), (row["item"], column)
        compared += 1
    assert compared >= 0.85 * len(table)

    built = gdmkit.build(table.select(pl.exclude("^intercept.*$")))
    rebuilt = {(item, parameter): value for item, parameter, value in built.items[:, :3].iter_rows()}
    for row in table.select("item", "^intercept.*$").unpivot(index="item").drop_nulls().iter_rows():
        # The slope is rounded to six decimals, and the difficulty multiplies that.
        difficulty = rebuilt[row[0], row[1].replace("intercept", "b")]
        assert rebuilt[row[:2]] == pytest.approx(row[2], abs=1e-5 + 1e-6 * abs(difficulty))


@pytest.mark.parametrize("model", ["dina", "gdina"])
def test_a_sequential_fit_is_gdinas(shared, model):
    folder = shared / "data" / "seq20"
    references = shared / "reference" / "more"
    fit = gdmkit.fit(
        folder / "responses.csv", folder / "q_steps.csv", model=model, polytomous="sequential", monotone=False
    )
    fits = pl.read_csv(references / "seq20_sequential_fits.csv")
    expected = fits.filter(fit=f"sequential_{model}").row(0, named=True)
    assert fit.summary.parameters == expected["parameters"]
    assert fit.summary.log_likelihood == pytest.approx(expected["log_likelihood"], abs=0.01)
    assert not fit.summary.warnings

    ours = {(item, parameter): value for item, parameter, value in fit.items[:, :3].iter_rows()}
    table = pl.read_csv(
        references / f"seq20_sequential_{model}_items.csv", schema_overrides={"levels": pl.String}
    )
    stepped = set(table.filter(step=2)["item"])
    for item, step, skills, levels, probability in table.iter_rows():
        suffix = f"_{step}" if item in stepped else ""
        had = [skill for skill, level in zip(skills.split(), levels.split(), strict=True) if level == "1"]
        if model == "dina":
            chance = ours[item, "guess" + suffix] if "0" in levels else 1 - ours[item, "slip" + suffix]
        else:
            effects = ["intercept", *(f"slope_{skill}" for skill in had)]
            effects += ["interaction_" + ":".join(had)] if len(had) == 2 else []
            chance = sum(ours[item, effect + suffix] for effect in effects)
        assert chance == pytest.approx(probability, abs=0.005), (item, step, levels)
    profiles = pl.read_csv(references / f"seq20_sequential_{model}_profiles.csv")
    np.testing.assert_allclose(fit.profiles["probability"].sort(), profiles["probability"].sort(), atol=0.001)
