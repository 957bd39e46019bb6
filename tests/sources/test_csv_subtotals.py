"""`read_csv` tells rows of subtotals from records that only look like them."""

import numpy as np
import pytest

import headrace as hr

CATS = "cats;a;3;1,5\ncats;b;5;2,5\n"
DOGS = "dogs;c;4;1\ndogs;d;9;2\ndogs;e;1;0,25\n"
BIRD = "birds;f;7;3\n"


@pytest.fixture
def read(tmp_path):
    def read(rows, header="kind;name;n;x\n", **options):
        (tmp_path / "a.csv").write_text(header + rows)
        dataset = hr.read_csv(tmp_path / "a.csv", **options)
        batch = dataset.batch(len(dataset))[0]
        return {name: (str(dataset.schema[name].dtype), list(values)) for name, values in batch.items()}

    return read


def with_sums(label):
    cats, dogs, birds = (label.format(kind) for kind in ("cats", "dogs", "birds"))
    return f"{CATS}{cats};;8;4\n{BIRD}{birds};;7;3\n{DOGS}{dogs};;14;3,25\n"


LABELS = ["Subtotal", "{} Total", "{} Sum", "{} Result", "{} Ergebnis", "Total {}", "{} Итог", "  Summe: ", "SUM"]
SAVED = {
    **{label: with_sums(label) for label in LABELS},
    "grand total": with_sums("{} Total") + "Grand Total;;29;10,25\n",
    "on top": f"Grand Total;;29;\ncats Total;;8;\n{CATS}birds Total;;7;\n{BIRD}dogs Total;;14;\n{DOGS}",
    "only one": f"{CATS}Subtotal;;8;\n{BIRD}{DOGS}",
    "second column": f"{CATS}cats;Total;8;4\n;;;\n{BIRD}birds;Total;7;3\n{DOGS}dogs;Total;14;3,25\n",
    "two levels": f"{CATS};Subtotal;8;\n{BIRD};Subtotal;7;\nTotal;;15;7\n{DOGS};Subtotal;14;\nTotal;;14;3,25\n",
    "two bare levels": f"{CATS};Sum;8;\n{BIRD};Sum;7;\nSum;;15;7\n{DOGS};Sum;14;\nSum;;14;3,25\n",
    "stacked": f"{CATS}cats Sum;;8;\ncats Sum;;8;\n{BIRD}birds Sum;;7;\n{DOGS}dogs Sum;;14;\ncats Sum;;21;\n",
    "rounded": f"{CATS}cats Total;;;4,01\n{BIRD}birds Total;;;3\n{DOGS}dogs Total;;;3,24\n",
    "with a ratio": f"{CATS}Subtotal;;8;0,5\n{BIRD}Subtotal;;7;0,4\n{DOGS}Subtotal;;14;0,2\n",
    "maxima": f"{CATS}cats Max;;5;\n{BIRD}birds Max;;7;\n{DOGS}dogs Max;;9;\n",
    "minima": f"{CATS}cats Min;;3;\n{BIRD}birds Min;;7;\n{DOGS}dogs Min;;1;\n",
    "deviations": f"{CATS}cats StdDev;;1,41421;\n{BIRD}birds StdDev;;#DIV/0!;\n{DOGS}dogs StdDev;;4,04145;\n",
    "variances": f"{CATS}cats Varp;;1;\n{BIRD}birds Varp;;0;\n{DOGS}dogs Varp;;10,889;\nGrand Varp;;6,806;\n",
    "means": f"{CATS}cats Average;;4;\n{BIRD}birds Average;;7;\n{DOGS}dogs Average;;4,6667;\n",
    "bare means": f"{CATS}Mean;;4;2\n{BIRD}Mean;;7;3\n{DOGS}Mean;;4,6667;1,08\n",
    "grand maximum": f"{CATS}cats Max;;5;\n{BIRD}birds Max;;7;\n{DOGS}dogs Max;;9;\nGrand Max;;9;\n",
    "grand mean": f"{CATS}cats Avg;;4;\n{BIRD}birds Avg;;7;\n{DOGS}dogs Avg;;4,67;\nGrand Avg;;4,83;\n",
    "counts": f"{CATS}cats Count;2;;\n{BIRD}birds Count;1;;\n{DOGS}dogs Count;3;;\n",
}


@pytest.mark.parametrize("name", SAVED)
def test_subtotals_are_not_taken_for_records(read, name):
    with pytest.raises(ValueError, match=r"Record \d of .*a\.csv says .*subtotal.*skip_subtotals=True"):
        read(SAVED[name])
    assert read(SAVED[name], skip_subtotals=True) == read(CATS + BIRD + DOGS)
    kept = read(SAVED[name], skip_subtotals=False, skip_first=0, skip_last=0)
    assert len(kept["kind"][1]) == len(SAVED[name].replace(";;;\n", "").splitlines())


def test_the_subtotal_of_the_only_group_is_left_out_with_the_total(read):
    assert read(f"{CATS}{DOGS}Subtotal;;22;\nGrand Total;;22;\n", skip_subtotals=True) == read(CATS + DOGS)


def test_the_message_names_the_first_subtotal(read):
    with pytest.raises(ValueError, match=r"Record 2 of .* 'cats Total' in the column 'kind'.*rows above"):
        read(SAVED["grand total"], skip_last=1)
    with pytest.raises(ValueError, match="'cats Total'"):
        read(CATS + "cats Total;;8;4\nGrand Total;;8;4\n", skip_last=1)


@pytest.mark.parametrize(
    "cells", [("1.200,50", "900,00", "2.100,50"), ("$1,200", "-$900", "$300"), ("(3)", "(9)", "(12)")]
)
def test_sums_of_formatted_numbers(read, cells):
    with pytest.raises(ValueError, match="'2023 Total'"):
        read("2023;{0}\n2023;{1}\n2023 Total;{2}\n2024;{1}\n".format(*cells), header="year;x\n")


def test_long_groups(read):
    numbers = np.random.default_rng(0).integers(-50, 100, (3, 2000))
    rows = "".join("".join(f"a,{number}\n" for number in group) + f"Total,{group.sum()}\n" for group in numbers)
    assert read(rows, header="k,x\n", skip_subtotals=True)["x"] == ("int64", numbers.ravel().tolist())


def test_groups_of_one_record_may_come_first(read):
    singles = "".join(f"g{number},{number}\ng{number} Total,{number}\n" for number in range(50))
    kept = read(singles + "h,30\nh,41\nh Total,71\ni,2\ni,5\ni Total,7\n", header="k,x\n", skip_subtotals=True)
    assert kept["x"] == ("int64", [*range(50), 30, 41, 2, 5])


def test_subtotals_that_were_asked_to_be_left_out_are_never_kept_in_silence(read):
    with pytest.raises(ValueError, match=r"Record 2 .*'cats Total'.*may be a record"):
        read(f"{CATS}cats Total;;80;\n{DOGS}", skip_subtotals=True)
    assert read(CATS + DOGS, skip_subtotals=True) == read(CATS + DOGS)


def test_a_record_with_the_word_stays_among_subtotals(read):
    rows = SAVED["grand total"].replace("dogs;d", "Colgate Total;average")
    assert read(rows, skip_subtotals=True)["n"] == ("int64", [3, 5, 7, 4, 9, 1])


def test_a_record_named_max_does_not_split_its_group(read):
    rows = with_sums("Total").replace("dogs;d", "Max;d")
    assert read(rows, skip_subtotals=True) == read((CATS + BIRD + DOGS).replace("dogs;d", "Max;d"))


@pytest.mark.parametrize("label", ["{} Total", "Total {}"])
@pytest.mark.parametrize("group", ["Max", "Min Li", "Var", "Mean", "cats Max"])
def test_a_group_may_have_the_name_of_a_summary(read, label, group):
    for renamed in ("dogs", "birds"):
        rows = with_sums(label).replace(renamed, group)
        with pytest.raises(ValueError, match="subtotal"):
            read(rows)
        assert read(rows, skip_subtotals=True) == read((CATS + BIRD + DOGS).replace(renamed, group))


def test_a_subtotal_that_does_not_add_up_is_neither_kept_nor_dropped(read):
    with pytest.raises(ValueError, match=r"Record 4 .*'birds Total'.*may be a record"):
        read(SAVED["grand total"].replace(";;7;3", ";;70;30"), skip_subtotals=True)


ORDINARY = {
    "ids": "Colgate,1\nCrest,2\nColgate Total,3\nElmex,4\n",
    "a product beside its brand": "Colgate,4\nCrest,2\nElmex,3\nColgate,1\nColgate Total,2\nColgate,1\nCrest,1\n",
    "cumulative": "a,1\nb,1\nc,2\nd,4\nin total,8\ne,16\nf,17\n",
    "the middle class": "good,5\npoor,1\naverage,3\n" * 5 + "good,5\n",
    "constant": "score,7\nscore total,7\nscore,7\nscore,7\nscore average,7\n" * 3,
    "zeros": "a,0\nb,0\nSubtotal,0\n" * 5 + "a,0\n",
    "one sum by chance": "a,3\nb,5\ntotal,8\nc,2\n",
    "around zero": "a,-2\nb,2\nc,-2\nd,3\ne,1\nthe end result,2\nf,1\n",
    "means by chance": "above,4\nbelow,2\nabove average,3\n" * 5 + "above,4\n",
    "a class like a maximum": "Pro,3\nPro,5\nPro,4\nPro,2\nPro,4\nPro Max,5\nPro Max,4\nPro Max,5\nPro Max,3\n",
    "one maximum by chance": "Pro,3\nPro,5\nPro,4\nPro,2\nPro,4\nPro Max,5\n",
    "no numbers": "a,u\nb,v\nSubtotal,w\nc,u\n",
}


@pytest.mark.parametrize("name", ORDINARY)
def test_the_word_alone_is_a_record(read, name):
    assert len(read(ORDINARY[name], header="k,x\n")["k"][1]) == ORDINARY[name].count("\n")


@pytest.mark.parametrize("largest", [1, 2, 9])
def test_random_numbers_beside_such_classes_are_records(read, largest):
    rng = np.random.default_rng(0)
    kinds = rng.choice(["partial", "total", "average", "partial sum"], 500)
    rows = "".join(f"{kind},{rng.integers(largest + 1)},{rng.integers(largest + 1)}\n" for kind in kinds)
    assert read(rows, header="k,x,y\n", skip_first=0, skip_last=0)["k"][1] == kinds.tolist()
