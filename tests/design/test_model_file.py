"""The files in stored_models are never written again: every version must score them as the first did."""

import json
import math
import pickle
import random
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from typing import get_args

import gdmkit
import jsonschema
import polars as pl
import pytest
from gdmkit.design.description import Projection, RuleName, Structure
from gdmkit.design.model_file import schema_text
from gdmkit.design.models import MODELS
from polars.testing import assert_frame_equal

STORED = Path(__file__).parent / "stored_models"
KINDS = sorted(path.stem for path in STORED.glob("*.json"))
SCHEMA = files("gdmkit").joinpath("model.schema.json").read_text("utf-8")


def responses_of(kind):
    return next(STORED.glob(f"{kind}.responses.*"))


def table_of(kind):
    return pl.read_csv(responses_of(kind), schema_overrides={"id": pl.String})


def document(kind):
    return json.loads((STORED / f"{kind}.json").read_text("utf-8"))


def scored(kind, responses):
    return gdmkit.score(STORED / f"{kind}.json", responses, cui=False)


def test_every_model_structure_projection_and_rule_is_stored():
    stored = [document(kind) for kind in KINDS]
    assert {model["model"] for model in stored} == set(MODELS)
    assert {model["structure"] for model in stored} == set(get_args(Structure))
    assert {model["projection"] for model in stored} == set(get_args(Projection))
    assert {model["rule"]["method"] for model in stored} == set(get_args(RuleName))


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_model_scores_as_it_always_has(kind):
    found = scored(kind, responses_of(kind)).examinees
    expected = pl.read_csv(STORED / f"{kind}.scores.csv", infer_schema=False)
    found = found.select(expected.columns)
    if kind == "keyed":  # Its last row has nothing but omit codes, which 0.1.0 scored as all wrong.
        assert found["status"][-1] == "no_responses"
        found, expected = found[:-1], expected[:-1]
    assert_frame_equal(found, expected.cast(found.schema), abs_tol=1e-6)


def test_the_schema_is_that_of_the_description():
    assert json.loads(SCHEMA) == json.loads(schema_text()), "see docs/model-file.md for how to renew it"


def test_stored_and_new_files_meet_the_schema(tmp_path):
    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA))
    for kind in KINDS:
        validator.validate(document(kind))
    gdmkit.load(STORED / "constrained.json").save(tmp_path / "model.json")
    validator.validate(json.loads((tmp_path / "model.json").read_text("utf-8")))
    assert not validator.is_valid(document("dina") | {"model": "4pl"})


def test_the_manual_names_every_key_and_its_example_scores(tmp_path):
    page, schema = (STORED.parents[2] / "docs" / "model-file.md").read_text("utf-8"), json.loads(SCHEMA)
    of_the_spec = ("Selector", "Fixed", "Freed")
    parts = [schema, *(part for name, part in schema["$defs"].items() if name not in of_the_spec)]
    assert [key for part in parts for key in part["properties"] if f"`{key}`" not in page] == []
    (tmp_path / "model.json").write_text(page.split("```json")[1].split("```")[0])
    mastery = gdmkit.score(tmp_path, pl.DataFrame({"i1": [1]})).examinees["carry_probability"].item()
    assert mastery == pytest.approx(0.6 * 0.9 / (0.6 * 0.9 + 0.4 * 0.2))


@pytest.mark.parametrize("kind", ["gpcm", "dina"])
def test_a_row_alone_scores_as_among_others(kind):
    table = table_of(kind)
    alone = [scored(kind, row).examinees for row in table.iter_slices(1)]
    assert_frame_equal(pl.concat(alone), scored(kind, table).examinees, rel_tol=1e-12)


def test_scoring_the_calibration_file_repeats_the_fit(tmp_path):
    responses = gdmkit.load(STORED / "constrained.json").simulate(300).responses
    q = pl.DataFrame(
        [(i["name"], *i["q"]) for i in document("constrained")["items"]], ["item", "a", "b"], orient="row"
    )
    gdmkit.fit(responses, q, group="school", cui=False, out=tmp_path / "fit")
    gdmkit.score(tmp_path / "fit", responses, cui=False, out=tmp_path / "score")
    assert (tmp_path / "fit/examinees.csv").read_bytes() == (tmp_path / "score/examinees.csv").read_bytes()


def test_categories_come_from_the_model():
    row = scored("gdm", pl.DataFrame({"i1": [1], "i4": [1]})).examinees
    assert row["add_percent_correct"][0] == 50
    assert scored("unused", pl.DataFrame({"i1": [2], "i2": [0]})).examinees["status"][0] == "ok"


def test_a_score_outside_the_range_is_refused():
    with pytest.raises(gdmkit.InputError, match=r"(?s)row 1.*i2"):
        scored("gdm", pl.DataFrame({"i1": [2], "i2": [3]}))


def test_an_absent_item_was_not_given():
    table = table_of("dina")
    absent = scored("dina", table.drop("i2"))
    assert_frame_equal(absent.examinees, scored("dina", table.with_columns(i2=None)).examinees)
    assert any("'i2'" in note for note in absent.summary.notes)


def test_a_file_with_no_known_item_is_refused():
    with pytest.raises(gdmkit.InputError, match="i1"):
        scored("dina", pl.DataFrame({"x": [1], "y": [0]}))


def test_an_unknown_group_takes_the_mixture_with_a_warning():
    row, shares = (
        table_of("constrained")[:1].drop("i2"),
        [g["share"] for g in document("constrained")["groups"]],
    )
    own = [
        scored("constrained", row.with_columns(school=pl.lit(name))) for name in ("north", "south", "east")
    ]
    weights = [share * math.exp(s.summary.log_likelihood) for share, s in zip(shares, own, strict=False)]
    north, south, east = (s.examinees["add_probability"][0] for s in own)
    assert east == pytest.approx((weights[0] * north + weights[1] * south) / sum(weights))
    assert any("'east'" in warning for warning in own[2].summary.warnings)


def replaced(kind, path, value):
    whole = part = document(kind)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    return json.dumps(whole).encode()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ((STORED / "dina.json").read_bytes()[:-40], "cut short"),
        (b"", "cut short"),
        (b"id,i1\n1,0\n", "no gdmkit model"),
        (replaced("dina", ["format_version"], 3), "format_version 3.*Upgrade"),
        (replaced("dina", ["findings"], []), "findings: unknown key in a file of format_version 1"),
        (replaced("dina", ["groups", 0, "classes", 0, "new"], 1), "groups.classes.new: unknown key"),
        (replaced("dina", ["items", 0, "q"], [1]), "inconsistent.*entry a skill"),
        (replaced("dina", ["items", 0, "parameters", 0, "slip"], 1.2), "'i1' give probabilities outside"),
        (replaced("dina", ["items", 1, "name"], "I1"), "name of its own"),
        (replaced("dina", ["groups", 0, "classes", 0, "probabilities"], [0.5] * 4), "sum to 1"),
        (replaced("dina", ["skills", 0, "levels"], [-1, 1]), "levels 0,1"),
        (replaced("dina", ["hierarchy"], [["add", "carry"]]), "rules out"),
        (replaced("rasch", ["items", 0, "parameters", 0, "slope_theta"], 2), "'i1' break a constraint"),
        (replaced("rasch", ["groups", 0, "classes", 0, "parameters", "sd_theta"], -1), "not positive"),
        (replaced("lca", ["classes"], 1000), "too few or too many"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_file_is_refused(tmp_path, content, words):
    (tmp_path / "model.json").write_bytes(content)
    with pytest.raises(gdmkit.InputError, match=words):
        gdmkit.load(tmp_path)


@pytest.mark.parametrize("name", ["absent.json", "~nobody-of-this-name", "x" * 5000, "a\0b"], ids=range(4))
def test_a_name_that_leads_to_no_file_is_refused(name):
    with pytest.raises(gdmkit.InputError, match="Cannot read the model"):
        gdmkit.load(name)


def test_loading_runs_no_code(tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    for content in (pickle.dumps(Marker()), replaced("custom", ["items", 2, "terms"], code)):
        (tmp_path / "model.json").write_bytes(content)
        with pytest.raises(gdmkit.InputError):
            gdmkit.load(tmp_path)
    assert not (tmp_path / "ran").exists()


ODD = [
    None,
    True,
    0,
    1,
    -1,
    2,
    64,
    1000,
    0.5,
    1e-300,
    1e6,
    -1e6,
    1e308,
    2**70,
    "",
    "*",
    "all",
    "id",
    "a|b",
    [],
    {},
]


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def mutated(kind, rng):
    """A stored model with a value or two removed, repeated, made odd, or taken from another model."""
    whole = document(kind)
    for _ in range(rng.choice([1, 1, 2])):
        # Each name of a field is as likely as any other, however often it occurs.
        by_key = {}
        for node, key in places(whole):
            by_key.setdefault(key if isinstance(key, str) else type(node[key]), []).append((node, key))
        node, key = rng.choice(rng.choice(list(by_key.values())))
        others = [other[at] for other, at in places(document(rng.choice(KINDS))) if at == key]
        match rng.randrange(6):
            case 0:
                del node[key]
            case 1 if isinstance(node[key], list):
                node[key] = node[key] * rng.choice([2, 20])
            case 2 | 3 if others:
                node[key] = rng.choice(others)
            case _:
                node[key] = rng.choice(ODD)
    return json.dumps(whole).encode()


def damaged(kind, rng):
    content = bytearray((STORED / f"{kind}.json").read_bytes())
    at = rng.randrange(len(content))
    noise = rng.choice(
        [rng.randbytes(rng.randrange(200)), b"[" * 10_000, b"NaN", b"9" * 5000, b"\\ud800", b""]
    )
    content[rng.choice([0, at, at]) : rng.choice([at, at + 1, len(content)])] = noise
    return bytes(content)


def ends_well(path, kind):
    """Whether the model scores. It may be refused instead, but nothing else."""
    try:
        model = gdmkit.load(path)
        scores = model.score(responses_of(kind), cui_draws=100)
        model.simulate(2).responses  # noqa: B018
    except gdmkit.InputError:
        return False
    for table in (scores.examinees, scores.indices, model.items, model.profiles):
        assert all(column.is_finite().all() for column in table if column.dtype.is_float())
    return True


@pytest.mark.parametrize(("change", "count"), [(mutated, 250), (damaged, 150)])
def test_any_change_to_a_model_ends_in_a_result_or_a_refusal(tmp_path, change, count):
    rng, outcomes = random.Random(1), set()
    for kind in rng.choices(KINDS, k=count):
        (tmp_path / "model.json").write_bytes(change(kind, rng))
        outcomes.add(ends_well(tmp_path, kind))
    assert outcomes == {True, False}


# The operating system's peak counts the engine's memory too. A new process has no freed memory to reuse.
PEAK_GROWTH = """
import pathlib, re, sys, gdmkit, pytest

def peak_kilobytes():
    return int(re.search(r"VmHWM:(.*)kB", pathlib.Path("/proc/self/status").read_text())[1])

gdmkit.load(sys.argv[1])
before = peak_kilobytes()
for path in sys.argv[2:]:
    with pytest.raises(gdmkit.InputError, match="too few"):
        gdmkit.load(path)
print(peak_kilobytes() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's record of peak memory")
def test_a_short_file_cannot_take_much_memory(tmp_path):
    for model in ("gdina", "dina"):
        whole = document(model) | {"skills": [{"name": f"s{k}", "levels": [0, 1]} for k in range(20)]}
        for item in whole["items"]:
            item["q"] = [1] * 12 + [0] * 8
        (tmp_path / f"{model}.json").write_text(json.dumps(whole))
    command = [sys.executable, "-c", PEAK_GROWTH, STORED / "dina.json", *tmp_path.iterdir()]
    # One number for each of the 2²⁰ profiles would take 8,192 kB.
    assert int(subprocess.check_output(command)) < 4000
