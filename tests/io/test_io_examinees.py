"""IDs, groups, weights and frequencies, and the limits on size."""

import numpy as np
import polars as pl
import pytest
from gdmkit.base import limits
from gdmkit.base.errors import InputError

from tests.support.files import NA, read, refusal, says


def test_ids_come_back_as_given(save):
    ids = ["007", "1e5", "12345678901234567890", "NA", "=1+1", "1.0"]
    found = read(save("A,ID\n" + "".join(f"{row % 2},{name}\n" for row, name in enumerate(ids))))
    assert (found.ids.to_list(), found.id_column, found.numbered) == (ids, "ID", False)


def test_rows_are_numbered_without_an_id_column(save):
    found = read(save("A,B\n1,0\n,\n0,1\n"))
    assert (found.ids.to_list(), found.numbered, found.id_column) == (["1", "2", "3"], True, None)
    assert found.answered.tolist() == [2, 0, 2]


def test_a_row_with_no_response_keeps_its_place(save):
    assert read(save("id,A\na,1\nb,\nc,0\n")).scores == [[1], [NA], [0]]


def test_repeated_and_blank_ids_warn_and_stay(save):
    found = read(save("id,A\na,1\nb,0\na,0\n,1\n"))
    assert found.ids.to_list() == ["a", "b", "a", None]
    says(found.warnings, "repeated", "(responses.csv, row 4)")
    says(found.warnings, "blank in 1 row")


def test_a_row_of_totals_and_near_twin_groups_are_pointed_out(save):
    found = read(save("id,g,A\na,North,1\nb,north,0\nTotal,,1\n"), group="g")
    says(found.notes, "row 4: 'Total' is no examinee")
    says(found.warnings, "'North', 'north'")


@pytest.mark.parametrize("weight", ["-1", "", "NA", "inf", "heavy", "1e999"])
def test_bad_weights(save, weight):
    says(refusal(save(f"id,w,A\n1,1,0\n2,{weight},1\n"), weight="w"), "row 3, column 'w'", "--weight")


def test_weights_are_kept_as_given(save):
    assert read(save("w;A\n0;0\n2,5;0\n1e3;1\n"), weight="W").weights.tolist() == [0, 2.5, 1000]
    says(refusal(pl.DataFrame({"w": [1.0, np.nan], "A": [0, 1]}), weight="w"), "row 2", "missing")
    says(refusal(save("w,A\n0,0\n0,1\n1,\n"), weight="w"), "weight of zero")
    says(refusal(save("wgt,A\n1,0\n"), weight="wt"), "no column 'wt'", "'wgt'", "--weight")


def test_thousands_separators_are_never_silently_decimals(save):
    says(refusal(save('w,A\n"1,234",0\n12.5,1\n'), weight="w"), "both commas and points")
    says(refusal(save('w,A\n"1,234",0\n987,1\n'), weight="w"), "row 2", "thousands separator")
    says(refusal(save('n,A\n"1,000",0\n987,1\n'), frequency="n"), "row 2", "thousands separator")


def test_frequencies(save):
    assert read(save("n,A\n999999999,0\n1.0,1\n"), frequency="n").frequencies.tolist() == [999_999_999, 1]
    says(refusal(save("n,A\n1000000000,0\n1,1\n"), frequency="n"), "limit is 1,000,000,000")
    says(refusal(save("n,A\n1.5,0\n"), frequency="n"), "row 2", "whole number", "--weight")


def test_a_group_has_one_label_in_every_format(save):
    sources = [
        save("g,A\n1,0\n 2 ,1\n,1\n", "a.csv"),
        save("g,A\n1.0,0\n2.0,1\nNA,1\n", "b.csv"),
        pl.DataFrame({"g": [1, 2, None], "A": [0, 1, 1]}),
        pl.DataFrame({"g": [1.0, 2.0, np.nan], "A": [0, 1, 1]}),
    ]
    found = read(*sources, group="g")
    assert found.groups.to_list() == ["1", "2", None] * 4
    says(found.notes, "'NA'", "no group value")


def test_carried_columns_are_no_items(save):
    found = read(save("r1,r2,r3,A\n1,0.5,2,0\n0,1,2,1\n"), carry=["r1:r3"])
    assert (found.items, found.carried.rows()) == (["A"], [(1, 0.5, 2), (0, 1, 2)])
    says(refusal(save("r1,A\nx,0\n"), carry=["r1"]), "row 2, column 'r1'")


def test_limits(save, monkeypatch):
    names = ",".join(f"I{item}" for item in range(20_001))
    says(refusal(save(f"{names}\n{','.join('0' * 20_001)}\n")), "20,001 items", "limit is 20,000")
    groups = pl.DataFrame({"g": range(2001), "A": np.arange(2001) % 2})
    says(refusal(groups, group="g"), "more groups than the limit, 2,000")
    assert read(groups.head(2000), group="g").groups.n_unique() == 2000
    assert read(pl.DataFrame({"A": [*range(64)] * 2})).categories == [64]
    says(refusal(pl.DataFrame({"A": range(65)})), "limit is 64 categories")
    monkeypatch.setattr(limits, "EXAMINEES", 3)
    assert len(read(save("A\n0\n1\n0\n")).ids) == 3
    says(refusal(save("A\n0\n1\n0\n1\n")), "more than 3 examinees", "--scheduler")


def test_an_accent_is_one_group_however_it_is_composed(save):
    assert (
        read(save("g,A\nZ\u00fcrich,0\nZu\u0308rich,1\n"), group="g").groups.to_list() == ["Z\u00fcrich"] * 2
    )


def test_an_empty_group_column_is_pointed_out(save):
    says(read(save("g,A\n,0\n,1\n"), group="g").warnings, "'g' holds no group value")


def test_background_columns_are_read_as_text_and_are_no_items(save):
    text = "id,name,room,size,A,B\n1, Na ,007,1.5,1,0\n2,,7,,0,1\n"
    wide = read(save(text), background={"NAME": "--keep", "room:size": "--by"})
    assert wide.items == ["A", "B"] and not wide.coding.background
    assert wide.background.to_dict(as_series=False) == {
        "name": ["Na", None],
        "room": ["007", "7"],
        "size": ["1.5", None],
    }
    rows = "id,room,item,response\n1,,A,1\n2,b,A,0\n1,a,B,0\n2,b,B,1\n"
    assert read(save(rows), long=True, background={"room": "--by"}).background["room"].to_list() == ["a", "b"]
    path = save(text)
    with pytest.raises(InputError, match="--keep names 'A', which is an item"):
        read(path, known={"A": 2, "B": 2}, background={"A": "--keep"})
    with pytest.raises(InputError, match="--by names 'rom'"):
        read(path, background={"rom": "--by"})
