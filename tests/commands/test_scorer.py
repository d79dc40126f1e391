"""The Scorer gives what `score` gives, with the same errors, wherever a service may run it."""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import gdmkit
import numpy as np
import polars as pl
import pytest

from tests.support.scorers import assert_scores_alike, assert_tables_alike

STORED = Path(__file__).parents[1] / "design" / "stored_models"
QUICK = {"starts": 1, "se": False, "cui": False, "tolerance": 1e-2}
ITEMS = [f"item{number:02}" for number in range(1, 9)]
SLOPES = pl.DataFrame({"item": ITEMS, "slope": 1.2, "intercept": np.linspace(-1, 1, 8)})
KEY = pl.DataFrame({"item": ITEMS[:6], "key": list("ABCDAB")})


def built(**options):
    return gdmkit.build(SLOPES, model="2pl", **options)


def drawn(cells, rows=150, **columns):
    """Raw responses: some cells for the six items of the key, and others for the two without."""
    rng = np.random.default_rng(0)
    table = {item: rng.choice(np.array(cells[at >= 6], object), rows) for at, item in enumerate(ITEMS)}
    table |= {name: rng.choice(np.array(values, object), rows) for name, values in columns.items()}
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


@pytest.mark.parametrize("path", sorted(STORED.glob("*.json")), ids=lambda path: path.stem)
def test_a_stored_model_scores_as_score_does(path):
    model = gdmkit.load(path)
    scorer = gdmkit.Scorer.load(path)
    stored = json.loads(path.read_text("utf-8"))
    groups = [*(group["name"] for group in stored["groups"]), "another", None]
    rng = np.random.default_rng(1)
    categories = {item["name"]: item["categories"] for item in stored["items"]}
    scores = rng.integers(
        [categories[column.split("|")[0]] for column in scorer.items], size=(60, len(scorer.items))
    )
    scores = np.where(rng.random(scores.shape) < np.linspace(0, 1, 60)[:, None], np.nan, scores)
    keys = stored.get("coding", {}).get("key") or {}
    lowest = np.array(
        [0 if item in keys else stored.get("coding", {}).get("lowest_score", 0) for item in scorer.items]
    )
    labels = [groups[row % len(groups)] for row in range(60)]

    def raw(item, score):
        if np.isnan(score) or item not in keys:
            return score
        return next((option for option, points in keys[item].items() if points == score), "E")

    rows = [
        {item: raw(item, score) for item, score in zip(scorer.items, row, strict=True)} | {"cohort": label}
        for row, label in zip(scores + lowest, labels, strict=True)
    ]
    options = {"group": "cohort", "long": False, "layout": ""}
    table = model.score(rows, cui=False, accept_misfit=True, **options).examinees
    assert set(table["status"]) == {"ok", "no_responses"}
    assert_scores_alike([scorer.score(row, group=row["cohort"] or "") for row in rows], table)
    assert_tables_alike(scorer.score_array(scores + lowest, group=labels), table)


@pytest.mark.parametrize(
    "options",
    [
        {"rule": "mle", "scoring_prior": "pooled"},
        {"cutoff": 0.7, "indifference": 0.15, "min_responses": 18, "free": ["M1", "M20"]},
    ],
    ids=["mle", "withheld"],
)
def test_a_fit_with_groups_booklets_and_a_rule(simulated, options):
    responses, q = simulated("booklets")
    frame = pl.read_csv(responses).with_columns(M2=pl.when(pl.col("id") % 3 > 0).then("M2"))
    model = gdmkit.fit(frame.head(600), q, model="dina", group="female", **QUICK, **options).model
    frame = frame.tail(200).with_columns(female=pl.when(pl.col("id") % 7 > 0).then("female"))
    table = model.score(frame, cui=False).examinees
    scorer = model.scorer()
    assert_scores_alike(list(map(scorer.score, frame.to_dicts())), table, ids=True)
    assert_tables_alike(scorer.score_array(frame[scorer.items].to_numpy(), group=frame["female"]), table)


@pytest.mark.parametrize(
    "options",
    [
        {"omitted": "*", "not_reached": 8, "missing": 9, "min_responses": 4},
        {"omitted": ["*", ""], "omitted_as": "missing", "not_reached": [8, 9], "not_reached_as": "wrong"},
        {"missing": ["*", 8, 9], "trailing_not_reached": True},
        {"missing": ["*", 8, 9], "trailing_not_reached": True, "section": ["item01,item02,item03"]},
    ],
)
def test_the_key_and_the_codes_apply(options):
    specials = ["*", 8, "9", 9.0, None, "", float("nan"), "NA"]
    rows = drawn([[*"ABCDab", " C ", *specials], [0, 1, "1", True, np.int64(0), 1.0, *specials]])
    model = built(key=KEY, **options)
    table = model.score(rows, accept_misfit=True).examinees
    assert_scores_alike(list(map(model.scorer().score, rows)), table)


def test_each_form_has_its_key():
    other = pl.DataFrame({"item": ITEMS[:6], "key": list("DDCCBB"), "form": "Y"})
    model = built(key=pl.concat([KEY.with_columns(form=pl.lit("X")), other]), key_form="version")
    rows = drawn([list("ABCD"), [0, 1]], version=["X", "y"])
    scorer = model.scorer()
    assert_scores_alike(list(map(scorer.score, rows)), model.score(rows, accept_misfit=True).examinees)
    for form, message in (("Z", "no such form"), (None, "the row has no form")):
        with pytest.raises(gdmkit.InputError, match=message):
            scorer.score(rows[0] | {"version": form})


def test_a_rating_that_nobody_has_had_and_a_raters_row():
    stored = json.loads((STORED / "facets.json").read_text("utf-8"))
    ((facet, raters),) = stored["facets"].items()
    rating = stored["ratings"][0]
    item, rater = rating.split("|")
    description = gdmkit.load(STORED / "facets.json")._compiled.description
    fewer = description.model_copy(update={"ratings": description.ratings[1:]})
    scorer = gdmkit.Scorer(type(gdmkit.load(STORED / "facets.json")._compiled)(fewer))
    score = stored.get("coding", {}).get("lowest_score", 0) + 1
    table = gdmkit.score(STORED / "facets.json", {rating: score}, long=False).examinees
    assert rating not in scorer.items and len(raters) > 1
    assert_scores_alike([scorer.score({rating: score})], table)
    assert_scores_alike([scorer.score({item: score, facet: rater})], table)
    with pytest.raises(gdmkit.InputError, match="no severity"):
        scorer.score({f"{item}|stranger": score})


@pytest.mark.parametrize(
    "responses",
    [
        {"item07": 2},
        {"item07": -1, "item08": 0.5},
        {"item07": "B"},
        {"item07": "a pupil's name"},
        {"item01": "#REF!"},
    ],
)
def test_a_bad_cell_has_the_error_that_score_gives(responses):
    model = built(key=KEY)
    complaints = []
    for score in (model.score, model.scorer().score):
        with pytest.raises(gdmkit.InputError) as refusal:
            score({"item02": "B"} | responses)
        complaints.append([line.partition(", column ")[2] for line in str(refusal.value).splitlines()])
    assert complaints[0] == complaints[1] and all(complaints[0])


@pytest.mark.parametrize(
    ("responses", "message"),
    [
        ({"first": "A", "second": "B"}, "no item that the model knows"),
        ({"item01": "A", "item2": "B"}, "the item 'item02' but ha"),
        ({"item01": "A", "ITEM01": "B"}, "two columns are named"),
        ({"item01": 1, "item02": 0}, "scored already"),
    ],
)
def test_what_score_refuses_is_refused(responses, message):
    model = built(key=KEY)
    for score in (model.score, model.scorer().score):
        with pytest.raises(gdmkit.InputError, match=message):
            score(responses)


def test_options_that_the_calibration_never_saw_are_refused():
    model = gdmkit.fit(drawn([list("ABCD"), [0, 1]]), model="rasch", key=KEY, **QUICK).model
    for score in (model.score, model.scorer().score):
        with pytest.raises(gdmkit.InputError, match="options that the calibration never saw"):
            score(dict(zip(ITEMS, [1, 2, 3, 4, 1, 2], strict=False)))


def test_what_is_no_examinee_or_no_array_of_scores_is_refused():
    scorer = built(key=KEY).scorer()
    for call, given, message in (
        (scorer.score, [1, 0], "as a dict"),
        (scorer.score, {"item01": ["A", "B"]}, "a list or a dict"),
        (scorer.score_array, np.zeros((2, 7)), "the model has 8 items"),
        (scorer.score_array, [list("ABCDAB01")], "not one of numbers"),
        (scorer.score_array, [[0] * 8, [3] + [0] * 7], "row 2, column 'item01': 3 is no score from 0 to 1"),
        (scorer.score_array, [[0] * 7 + [-9]], "-9 is a negative score"),
        (scorer.score_array, pl.DataFrame(np.zeros((1, 8)), ITEMS), "by position"),
    ):
        with pytest.raises(gdmkit.InputError, match=message):
            call(given)
    assert scorer.score_array(np.empty((0, 8)))["theta_mean"].shape == (0,)


def test_score_takes_a_dict_a_list_of_dicts_and_one_row_of_an_array():
    model = built()
    scores = [1, 1, 0, 1, 0, 0, 1, 0]
    responses = dict(zip(ITEMS, scores, strict=True))
    expected = model.scorer().score(responses)
    for given in (responses, [responses], np.array(scores), scores):
        assert_scores_alike([expected], model.score(given).examinees)
    assert_tables_alike(model.scorer().score_array(scores), model.score(responses).examinees)


def test_threads_share_a_scorer_and_it_pickles():
    rows = drawn([[*"ABCD", None], [0, 1, None]], rows=400)
    rows = [{item: cell for item, cell in row.items() if cell is not None} | {"item01": "A"} for row in rows]
    scorer = built(key=KEY).scorer()
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(scorer.score, rows))
    assert together == list(map(pickle.loads(pickle.dumps(scorer)).score, rows))


SERVICE = """
import json, os, signal, sys
from http.server import BaseHTTPRequestHandler, HTTPServer
import gdmkit

scorer = gdmkit.Scorer.load(sys.argv[1])
scorer.score_array([[1] * 8])  # The engine's threads now run, and no child has them.

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        responses = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        from_array = scorer.score_array([responses[item] for item in scorer.items])["theta_mean"][0]
        reply = [os.getpid(), "polars" in sys.modules, scorer.score(responses), from_array]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

server = HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
for _ in range(3):
    if not os.fork():
        signal.alarm(120)
        for _ in range(4):
            server.handle_request()
        os._exit(0)
sys.exit(any([os.wait()[1] for _ in range(3)]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_forked_workers_serve_requests_without_polars(tmp_path):
    model = built()
    model.save(tmp_path / "model.json")
    rows = drawn([[0, 1], [0, 1]], rows=12)
    command = [sys.executable, "-c", SERVICE, tmp_path / "model.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        address = f"http://127.0.0.1:{int(service.stdout.readline())}"

        def ask(responses):
            with build_opener(ProxyHandler({})).open(address, json.dumps(responses).encode(), 60) as reply:
                return json.load(reply)

        with ThreadPoolExecutor(3) as clients:
            workers, with_polars, results, from_arrays = zip(*clients.map(ask, rows), strict=True)
    table = model.score(rows, accept_misfit=True).examinees
    assert service.returncode == 0 and len(set(workers)) == 3 and not any(with_polars)
    assert_scores_alike(results, table)
    assert from_arrays == pytest.approx(table["theta_mean"].to_list(), abs=1e-10)
