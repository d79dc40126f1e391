"""`select` against known truth and GDINA's figures, and what it does with each kind of input."""

import json
import sys
import tomllib
from importlib import import_module
from pathlib import Path
from unittest import mock

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.commands.selection import verdict
from gdmkit.commands.selection.prerequisites import boundary_p
from scipy import stats

from tests.support.files import here, run  # noqa: F401

with mock.patch.object(sys, "path", [str(Path(__file__).parents[2] / "benches"), *sys.path]):
    study = import_module("selection")

SKILLS = ["add", "carry", "borrow"]
ITEMS = [f"i{number:02}" for number in range(1, 19)]
QUICK = {"se": False, "cui": False, "starts": 1}


def small(seed=1, examinees=1500, **design):
    """Items 1 to 6 need one skill, 7 to 12 two, and the others all three."""
    return study.sample(seed, examinees, skills=3, items=len(ITEMS), **design)


def frames(responses, q):
    return pl.DataFrame(responses, ITEMS), pl.DataFrame({"item": ITEMS} | dict(zip(SKILLS, q.T, strict=True)))


def flipped(q, *entries):
    q = q.copy()
    for entry in entries:
        q[entry] ^= 1
    return q


def q_of(proposal):
    return proposal.q_selected.drop("item").to_numpy()


def codes(proposal):
    return [finding.code for finding in proposal.findings if finding.code != "matched_by_position"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A run of the command line on a Q-matrix with an entry too many and one too few, and a prerequisite."""
    folder = tmp_path_factory.mktemp("select")
    drawn = small(planted=True, kinds=["additive"], examinees=3000)
    for name, frame in zip(
        ("r", "q"), frames(drawn.responses, flipped(drawn.q, (0, 2), (7, 2))), strict=True
    ):
        frame.write_csv(folder / f"{name}.csv")
    result = run("select", *map(str, (folder / "r.csv", "--q", folder / "q.csv", "--out", folder / "out")))
    assert result.exit_code == 0, result.output
    return folder, drawn, result


def test_a_wrong_q_matrix_is_mended_and_each_item_gets_its_kind():
    figures = study.wrong(1)
    assert (figures["wrong entries mended"], figures["sound entries changed"]) == (1, 0)
    assert figures["true kinds"] >= 0.9


def test_a_sound_q_matrix_comes_back_untouched():
    assert study.sound(2)["untouched"]


@pytest.mark.parametrize("kinds", [["dina"], ["additive"], study.KINDS], ids=str)
def test_the_skills_are_found_from_the_responses_alone(kinds):
    drawn = small(kinds=kinds)
    proposal = gdmkit.select(drawn.responses, skills="1:4", choose="q")
    assert study.entries_found(q_of(proposal), drawn.q) == 1
    counts = proposal.decisions.filter(subject="skills")
    assert counts.select("after", "selected").rows() == [
        ("1", False),
        ("2", False),
        ("3", True),
        ("4", False),
    ]
    assert codes(proposal) == ["unnamed_skills"]
    assert gdmkit.fit(**proposal.keywords, **QUICK).summary.bic == pytest.approx(
        proposal.selection.bic.after, abs=0.1
    )


def test_the_files_hold_the_proposal(written):
    folder, drawn, result = written
    assert (pl.read_csv(folder / "out/q_selected.csv").drop("item").to_numpy() == drawn.q).all()
    decisions = pl.read_csv(folder / "out/decisions.csv")
    assert ",".join(decisions.columns) == "what,subject,before,after,statistic,df,p,bic_change,selected"
    assert set(decisions.filter("selected", pl.col("what") != "model").select("subject", "after").rows()) == {
        ("i01", "1 0 0"),
        ("i08", "1 0 1"),
        ("carry", "add>carry"),
    }
    record = json.loads((folder / "out/selection.json").read_text())
    gains = decisions.filter("selected")["bic_change"].sum()
    assert record["bic"]["after"] - record["bic"]["before"] == pytest.approx(gains, abs=0.5)
    assert record["log_penalty"]["after"] > record["log_penalty"]["before"]
    assert "i08 gains borrow" in result.stderr and "add>carry" in result.stdout


def test_the_spec_fits_the_proposal_and_the_run_repeats(written, tmp_path):
    folder = written[0]
    record = json.loads((folder / "out/selection.json").read_text())
    proposed = gdmkit.fit(spec=folder / "out/selected.toml", out=tmp_path / "fit", **QUICK)
    given = gdmkit.fit(folder / "r.csv", folder / "q.csv", model="gdina", **QUICK)
    assert [given.summary.bic, proposed.summary.bic] == pytest.approx(list(record["bic"].values()), abs=0.1)
    gdmkit.select(folder / "r.csv", folder / "q.csv", threads=1, out=tmp_path / "one")
    for name in ("decisions.csv", "q_selected.csv", "selected.toml"):
        assert (tmp_path / "one" / name).read_bytes() == (folder / "out" / name).read_bytes()


def test_the_users_q_matrix_is_never_overwritten(written):
    folder = written[0]
    with pytest.raises(gdmkit.InputError, match="is an input"):
        gdmkit.select(folder / "r.csv", folder / "out/q_selected.csv", out=folder / "out")


def test_the_report_marks_the_q_matrix_and_draws_the_prerequisites(written):
    page = gdmkit.report(written[0] / "out").read_text("utf-8")
    assert page.count("<strong>+</strong>") == page.count("<strong>−</strong>") == 1
    graph = page[page.index("<svg") : page.index("</svg>")]
    assert all(f">{skill}</text>" in graph for skill in SKILLS) and "#c8571b" in graph


def test_locked_entries_stay():
    drawn = small()
    wrong = flipped(drawn.q, (0, 2), (1, 0), (7, 1), (8, 1))
    proposal = gdmkit.select(*frames(drawn.responses, wrong), lock=["I01", "i08:carry"], choose="q")
    assert (q_of(proposal) == flipped(drawn.q, (0, 2), (7, 1))).all()
    assert (
        q_of(gdmkit.select(*frames(drawn.responses, wrong), lock="add,i03:i12,i01", choose="q")) == wrong
    ).all()


def test_a_skill_keeps_the_items_that_identify_it():
    """The responses know nothing of the fourth skill."""
    drawn = small()
    responses, q = frames(drawn.responses, drawn.q)
    proposal = gdmkit.select(
        responses, q.with_columns(idle=pl.int_range(18).is_between(6, 8).cast(int)), choose="q"
    )
    assert proposal.q_selected["idle"].sum() >= 3


def test_a_skill_keeps_its_only_item_of_its_own():
    drawn = small()
    kept = [item for item in range(18) if item not in (0, 3)]
    proposal = gdmkit.select(drawn.responses[:, kept], flipped(drawn.q, (6, 1))[kept], choose="q")
    assert q_of(proposal)[kept.index(6)].tolist() == [1, 0, 0] and "changes_withheld" in codes(proposal)


def test_lack_of_evidence_removes_no_entry():
    """BIC alone would remove several of the additive items' weak entries."""
    for seed in range(3):
        drawn = small(seed, examinees=260, kinds=["additive"])
        assert (q_of(gdmkit.select(drawn.responses, drawn.q, choose="q", starts=1)) >= drawn.q).all()


@pytest.mark.parametrize("model", ["dina", "gdm", "rrum"])
def test_the_q_matrix_is_searched_under_the_given_model(model):
    drawn = small(kinds=["dina" if model == "dina" else "additive"])
    proposal = gdmkit.select(drawn.responses, flipped(drawn.q, (0, 2), (7, 2)), model=model, choose="q")
    assert (q_of(proposal) == drawn.q).all() and proposal.keywords["model"] == model


def test_groups_weights_booklets_and_polytomous_items():
    drawn = small(examinees=6000)
    responses, q = frames(drawn.responses, flipped(drawn.q, (0, 2), (7, 2), (4, 0)))
    row = pl.int_range(pl.len())
    responses = responses.with_columns(i05=pl.col("i05") + pl.col("i02")).drop("i02")
    responses = responses.with_columns(
        *(pl.when(row % 3 != at % 3).then(item).alias(item) for at, item in enumerate(responses.columns)),
        school=row % 2,
        w=np.random.default_rng(0).lognormal(0, 0.6, 6000),
    )
    proposal = gdmkit.select(responses, q.filter(pl.col("item") != "i02"), group="school", weight="w")
    assert (q_of(proposal) == np.delete(drawn.q, 1, axis=0)).all() and not proposal.keywords["hierarchy"]
    assert proposal.keywords["item_models"]["i05"] == "gdm"
    assert gdmkit.fit(**proposal.keywords, **QUICK).summary.bic == pytest.approx(
        proposal.selection.bic.after, abs=0.1
    )


def test_frequencies_count_as_rows():
    drawn = small()
    responses, q = frames(drawn.responses, flipped(drawn.q, (7, 2)))
    rows = gdmkit.select(responses, q, choose="q")
    counted = gdmkit.select(
        responses.group_by(ITEMS, maintain_order=True).len(), q, choose="q", frequency="len"
    )
    assert counted.decisions["statistic"].to_list() == pytest.approx(
        rows.decisions["statistic"].to_list(), abs=0.01
    )
    assert counted.selection.held_out.examinees == pytest.approx(300, abs=50)


def test_whole_clusters_are_held_out():
    drawn = small()
    responses, q = frames(drawn.responses, drawn.q)
    row = pl.int_range(pl.len())
    proposal = gdmkit.select(responses.with_columns(school=row // 30), q, psu="school", choose="hierarchy")
    assert proposal.selection.held_out.examinees == 300
    few = gdmkit.select(responses.with_columns(school=row // 300), q, psu="school")
    assert codes(few) == ["too_few_to_select"]


def test_threads_change_no_decision():
    drawn = small(planted=True)
    one, three = (gdmkit.select(drawn.responses, drawn.wrong_q, starts=1, threads=count) for count in (1, 3))
    assert one.decisions["selected"].any() and one.decisions.equals(three.decisions)


def test_too_few_examinees_keep_what_was_given():
    drawn = small(examinees=150)
    proposal = gdmkit.select(drawn.responses, drawn.wrong_q)
    assert (q_of(proposal) == drawn.wrong_q).all() and codes(proposal) == ["too_few_to_select"]
    assert proposal.selection.bic.after == proposal.selection.bic.before
    with pytest.raises(gdmkit.InputError, match="too few"):
        gdmkit.select(drawn.responses, skills=3)


def test_a_choice_that_predicts_worse_is_given_up():
    """The examinees who will be held out are given skills that break the others' prerequisite."""
    drawn, unordered = small(planted=True, examinees=1500), small(correlation=0, examinees=1500)
    held = np.random.default_rng([1, 0]).permutation(1500) % 5 == 0
    responses = drawn.responses.copy()
    responses[held] = unordered.responses[held]
    responses[:, 12:] = drawn.responses[:, 12:]
    choices = []

    def spy(*arguments, choose=verdict.choose):
        choices.append(choose(*arguments))
        return choices[-1]

    with mock.patch.object(verdict, "choose", spy):
        proposal = gdmkit.select(responses[:, :12], drawn.q[:12], choose="hierarchy,models")
    assert choices[-1].chosen.size.examinees == 1200 and choices[-1].chosen.description.hierarchy
    assert codes(proposal) == ["selection_harms"] and not proposal.decisions["selected"].any()
    assert not proposal.keywords["hierarchy"] and not proposal.keywords["item_models"]
    record = proposal.selection
    assert record.held_out.difference < -2 * record.held_out.se and record.bic.after == record.bic.before


@pytest.mark.usefixtures("here")
def test_a_spec_serves_and_its_other_keys_are_passed_on():
    drawn = small()
    responses, q = frames(drawn.responses, drawn.q)
    responses.with_columns(i18=None).write_csv("r.csv")
    q.write_csv("q.csv")
    Path("s.toml").write_text(
        'responses = "r.csv"\nq = "q.csv"\nmodel = "gdm"\nlevels = "-1,1"\ncutoff = 0.7\nchoose = "models"'
    )
    proposal = gdmkit.select(spec="s.toml", out="out")
    spec = tomllib.loads(Path("out/selected.toml").read_text())
    assert spec["cutoff"] == {"*": 0.7} and "levels" not in spec and proposal.q_selected.equals(q)
    assert gdmkit.fit(spec="out/selected.toml", **QUICK).summary.bic == pytest.approx(
        proposal.selection.bic.after, abs=0.1
    )
    page = gdmkit.report("out").read_text("utf-8")
    assert "The proposed model" in page and "Calibration report" in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": 2}, "--classes"),
        ({"fixed": {"parameter": "slip", "value": 0.1}}, "`fixed`"),
        ({"model": "2pl"}, "2pl has none"),
        ({"model": "gdm", "levels": "0,1,2"}, "two levels"),
        ({"lock": "i01:ad"}, "--lock names 'i01:ad'"),
        ({"lock": "i01", "choose": "models"}, "leaves Q alone"),
        ({"choose": "everything"}, "--choose"),
        ({"skills": 3}, "`q` cannot apply"),
        ({"q": None}, "--skills"),
        ({"q": None, "skills": "many"}, "such as 2:6"),
        ({"q": None, "skills": 9}, "19 items"),
    ],
)
def test_refusals(options, message):
    drawn = small(examinees=300)
    responses, q = frames(drawn.responses, drawn.q)
    with pytest.raises(gdmkit.InputError, match=message):
        gdmkit.select(responses, **{"q": q} | options)


def test_the_p_of_a_prerequisite_allows_for_the_boundary():
    assert boundary_p(2.706, 1, 0) == pytest.approx(0.05, abs=1e-4)
    rng = np.random.default_rng(0)
    draws = (rng.normal(size=(200_000, 4)).clip(0) ** 2).sum(axis=1) + rng.chisquare(3, 200_000)
    assert boundary_p(12, 4, 3) == pytest.approx((draws > 12).mean(), abs=0.002)
    assert boundary_p(12, 4, 3) < stats.chi2.sf(12, 7)


def test_the_wald_statistics_are_gdinas(data, shared):
    proposal = gdmkit.select(*data("ecpe"), choose="models", monotone=False, se_method="cross-products")
    reference = pl.read_csv(shared / "reference/more/ecpe_wald.csv").filter(se_type=3)
    both = reference.join(proposal.decisions, left_on=["item", "model"], right_on=["subject", "after"])
    assert len(both) == 45 and (both["df"] == both["df_right"]).all()
    inside = both.filter(pl.col("item") != "E12")
    assert inside["statistic"].to_list() == pytest.approx(inside["wald"].to_list(), rel=0.02, abs=1e-3)


def test_the_chain_of_the_ecpe_is_found_and_its_skills_stay_what_they_were(data):
    proposal = gdmkit.select(*data("ecpe"))
    chosen = proposal.decisions.filter("selected", what="hierarchy")["after"].to_list()
    assert chosen == proposal.keywords["hierarchy"] == ["lexical>cohesive", "cohesive>morphosyntactic"]
    given, proposed = (
        gdmkit.fit(*data("ecpe"), model="gdina", **QUICK),
        gdmkit.fit(**proposal.keywords, **QUICK),
    )
    assert (given.skills["proportion"] - proposed.skills["proportion"]).abs().max() < 0.07
