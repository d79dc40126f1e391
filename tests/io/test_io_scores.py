"""What cells become as scores, with and without a key or a saved model."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from gdmkit.base.errors import InputError
from gdmkit.base.findings import warnings_of
from gdmkit.design.coding import Coding
from gdmkit.io import table
from gdmkit.io.key import read_key
from gdmkit.io.ranges import vet_scores
from gdmkit.io.selection import Selection
from pydantic import ValidationError

from tests.support.files import NA, read, refusal, says


def column(*cells):
    """A file whose item A has these cells, beside a sound item B."""
    return "id,A,B\n" + "".join(f"{row},{cell},{row % 2}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ((0, 1, 9), ["row 4, column 'A'", "9 leaves 7 unused", "--missing 9"]),
        ((0, 1, 8, 9), ["--missing 8 --missing 9"]),
        ((0, 3), ["row 3", "--missing 3", "highest_scores"]),
        ((0, 1, -9), ["row 4, column 'A'", "negative", "--missing=-9"]),
        ((0, 1, 99), ["row 4", "64 categories", "--missing 99"]),
        ((0, 1, 255), ["--missing 255"]),
        ((0, 1, 256), ["--missing 256"]),
        ((0, 1, -32768), ["--missing=-32768"]),
        ((0, 1, 65536), ["--missing 65536"]),
        ((0, 1.5), ["row 3, column 'A'", "1.5 is not a whole number", "--key"]),
        ((0, "C"), ["row 3, column 'A'", "'C' is not a score", "--key"]),
        ((0, "inf"), ["'inf' is not a score"]),
    ],
)
def test_cells_that_are_no_scores(save, cells, words):
    says(refusal(save(column(*cells))), "responses.csv", *words)


def test_a_fraction_in_a_frame_is_never_truncated():
    says(refusal(pl.DataFrame({"A": [0.0, 1.0, 1.0000001]})), "row 3, column 'A'", "not a whole number")


def test_problems_are_listed_together_up_to_a_screenful(save):
    lines = refusal(save("id,w,A,B\n1,-1,x,0\n2,1,0\n3,1,1,2.5\n"), weight="w").splitlines()
    assert len(lines) == 4
    assert len(refusal(save("w,A\n" + "-1,0\n" * 500), weight="w").splitlines()) == 21


def test_missing_codes_apply_to_items_only(save):
    found = read(
        save("id,g,w,A\n9,9,9,9.0\n2,1,1,-99\n3,1,1,0\n4,1,1,1\n"), group="g", weight="w", missing=[9, -99]
    )
    assert found.scores == [[NA], [NA], [0], [1]]
    assert (found.ids[0], found.groups[0], found.weights[0]) == ("9", "9", 9)


def test_one_unused_score_keeps_the_labels_of_the_others(save):
    found = read(save(column(0, 2, 3)))
    assert (found.matrix[:, 0].tolist(), found.categories) == ([0, 2, 3], [4, 2])
    says(found.warnings, "Nobody scored 1 on 'A'")


def test_a_declared_highest_score_lifts_the_rules_on_the_range(save):
    path = save(column(2, 3, 5))
    says(refusal(path), "highest_scores")
    found = read(path, highest_scores={"a": 6})
    assert (found.categories, found.warnings) == ([7, 2], [])
    says(refusal(path, highest_scores={"A": 4}), "row 4", "outside the item's range, 0 to 4")


def test_ratings_that_start_at_one(save):
    path = save("A,B\n1,2\n2,1\n3,3\n")
    says(refusal(path), "No item has a 0", "--lowest-score 1", "--key")
    found = read(path, lowest_score=1, highest_scores={"B": 5})
    assert (found.scores, found.categories) == ([[0, 1], [1, 0], [2, 2]], [3, 5])
    says(refusal(path, lowest_score=2), "1 is below the lowest score, 2")


def test_items_without_variance_are_named(save):
    found = read(save("A,B,C,D\n1,0,,0\n1,0,,1\n"))
    assert found.categories == [2, 2, 2, 2] and not found.counts[2].any()
    says(found.warnings, "Everyone passed", "'A'")
    says(found.warnings, "Everyone failed", "'B'")
    says(found.warnings, "Nobody answered", "'C'")
    says(refusal(save("id,A\n1,\n")), "Nobody answered any item")


def test_a_key_matches_the_raw_codes(save):
    key = read_key(save("item,key\na,3\nB,4\n", "key.csv"))
    found = read(save("A,B,C\n1,1,0\n3,3,2\n5,5,1\n3.0,,1\n"), key=key)
    assert found.scores == [[0, 0, 0], [1, 0, 2], [0, 0, 1], [1, NA, 1]]
    says(found.warnings, "Nobody chose the keyed option '4' of 'B'")


def test_several_keys_and_partial_credit(save):
    path = save("A,B\na,A\nB,b\nC,C\nD,D\n")
    several = read_key(save("item,key\nA,A|C\nB,B\nB,D\n", "key.csv"))
    assert read(path, key=several).scores == [[1, 0], [0, 1], [1, 0], [0, 1]]
    credit = read_key(save("Item;Option;Score\nA;A;3\nA;B;1\nA;C;0\nB;D;1\n", "key.csv"))
    found = read(path, key=credit)
    assert (found.scores, found.categories) == ([[3, 0], [1, 0], [0, 0], [0, 1]], [4, 2])


def test_codes_that_look_like_no_option_are_pointed_out(save):
    key = {"A": {"B": 1}, "B": {"A": 1}}
    says(read(save("A,B\nB,*\nC,A\n9,D\n"), key=key).warnings, "'*', '9'", "scored wrong")
    says(refusal(save("A,B\n0,1\n"), key=key, known={"A": 2, "B": 2}), "'0', '1'", "scored already")
    says(refusal(save("X,Y\n0,1\n1,0\n"), key=key), "The key names none of the items")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("item,answer\nA,B\n", ["no column 'key'", "item,key or item,option,score"]),
        ("item,key\nA,\n", ["row 2", "blank"]),
        ("item,option,score\nA,B,0.5\n", ["row 2", "'0.5' is not a score"]),
        ("item,option,score\nA,B,1\nA,b,2\n", ["row 3", "two scores"]),
        ("item,option,score\nA,B,0\n", ["no option of 'A' earns a point"]),
    ],
)
def test_faulty_keys(save, content, words):
    with pytest.raises(InputError) as caught:
        read_key(save(content, "key.csv"))
    says(str(caught.value), "key.csv", *words)


@pytest.mark.parametrize(
    ("choice", "omitted", "not_reached"),
    [({}, 0, NA), ({"omitted_as": "missing"}, NA, NA), ({"not_reached_as": "wrong"}, 0, 0)],
)
def test_omitted_and_not_reached_codes(save, choice, omitted, not_reached):
    found = read(save("A,B,C\n1,9,6\n0,,1\n"), omitted=["9"], not_reached=["6"], **choice)
    assert found.scores == [[1, omitted, not_reached], [0, NA, 1]]


def test_trailing_blanks_follow_the_order_of_the_file(save):
    path = save("id,A,B,C,D\n1,,1,,\n2,,,,\n3,1,7,0,1\n4,0,,7,\n5,1,,9,\n")
    q = pl.DataFrame({"item": list("DCBA"), "s": [1] * 4})
    coding = {"trailing_not_reached": True, "missing": ["7"], "omitted": ["9"]}
    found = read(path, q=q, **coding)
    expected = [[0, 1, NA, NA], [NA] * 4, [1, NA, 0, 1], [0, NA, NA, NA], [1, 0, 0, NA]]
    assert found.matrix[:, ::-1].tolist() == expected
    says(found.notes, "5 trailing blanks", "2 earlier blanks")
    harsh = read(path, not_reached_as="wrong", **coding)
    assert harsh.scores == [[0, 1, 0, 0], [NA] * 4, [1, NA, 0, 1], [0, 0, NA, 0], [1, 0, 0, 0]]
    says(harsh.warnings, "booklet")


def test_blank_as_the_code_for_omitted(save):
    found = read(save("id,A,B\n1,1,\n2,,\n3,NA,1\n"), omitted=[""])
    assert found.scores == [[1, 0], [NA, NA], [NA, 1]]


@pytest.mark.parametrize(
    "fields",
    [
        {"missing": ["9"], "omitted": ["9.0"]},
        {"missing": ["9"], "key": {"A": {"9": 1}}},
        {"highest_scores": {"A": 64}},
        {"highest_scores": {"A": 0}},
        {"long": True, "trailing_not_reached": True},
        {"layouts": [[{"name": "E1:E5", "start": 1, "width": 4}]]},
        {"ommitted": ["9"]},
    ],
)
def test_a_contradictory_coding_is_refused(fields):
    with pytest.raises(ValidationError):
        Coding(**fields)


def test_a_coding_survives_json_and_needs_no_polars():
    coding = Coding(key={"A": {"b": 2}}, layouts=[[{"name": "E1:E5", "start": 1, "width": 5}]], missing=[9])
    assert Coding.model_validate_json(coding.model_dump_json()) == coding
    script = "import sys, gdmkit.design.coding, gdmkit.io.folder; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_scoring_takes_items_and_categories_from_the_model(save):
    roles = {"id": "pupil", "group": "g", "weight": "w"}
    found = read(save("c,X,a\n4,7,1\n"), known={"A": 2, "B": 3, "C": 5}, inherited=set(roles), **roles)
    assert (found.items, found.categories, found.scores) == (["A", "B", "C"], [2, 3, 5], [[1, NA, 4]])
    assert (found.ids.to_list(), found.numbered, found.groups, found.weights) == (["1"], True, None, None)
    says(found.notes, "not given", "'B'")
    says(found.notes, "'pupil'", "numbered by row")
    says(found.warnings, "no group column 'g'")
    says(found.warnings, "no weight column 'w'")


def test_scoring_refuses_what_the_model_does_not_know(save):
    says(refusal(save("A\n2\n"), known={"A": 2}), "row 2, column 'A'", "outside the item's range, 0 to 1")
    says(refusal(save("X,Y\n1,0\n"), known={"A": 2}), "no item that the model knows")
    assert read(save("id,A\n1,\n"), known={"A": 2}).answered.tolist() == [0]
    assert read(np.array([[1, 0]]), known={"A": 2, "B": 2}).items == ["A", "B"]


def test_a_shard_leaves_the_rules_on_the_whole_to_the_caller(save):
    options = {"weight": "w", "part": Selection(["A", "B"], {"a": 0, "b": 1}, [0, 1])}
    shard = read(save("w,A\n1,3\n"), **options)
    other = read(save("w,B,A\n1,0,0\n1,1,2\n"), **options)
    assert (shard.scores, shard.warnings) == ([[3, NA]], [])
    assert read(save("w,A\n0,3\n"), **options).scores == [[3, NA]]
    assert read(save("w,A\n"), **options).weights.tolist() == []
    says(
        warnings_of(vet_scores(shard.items, shard.counts + other.counts, Coding())), "Nobody scored 1 on 'A'"
    )
    with pytest.raises(InputError, match="No item has a 0"):
        vet_scores(shard.items, shard.counts, Coding())


def test_a_frequency_of_zero_is_no_observed_score():
    rows = 3 * table.batch_rows(3)
    frame = pl.DataFrame(
        {"n": [0] + [1] * rows + [1], "A": [2] + [0, 1] * (rows // 2) + [2], "B": [9] + [0] * rows + [1]}
    )
    found = read(frame, frequency="n")
    assert (found.categories, found.scores[0], len(found.matrix)) == ([3, 2], [2, NA], rows + 2)
    assert found.counts[:, :3].tolist() == [[rows // 2, rows // 2, 1], [rows, 1, 0]]
    assert found.counts.sum() == 2 * (rows + 1)
