"""A file as people save it gives the clean file's model, or a message that names the cause."""

import csv
import gzip
import lzma
import unicodedata
from pathlib import Path

import pandas as pd
import pytest

from gpugbdt import GBDTRegressor, load_model
from gpugbdt.readers import csv_dialect, csv_reader

from ..helpers import saved
from .tables import QUICK, cells, flats, load, save, text_of

FRAME = flats()
ROWS = cells(FRAME)
CLEAN = text_of(ROWS)
LINES = CLEAN.splitlines(keepends=True)
TRAIN = f"train data.csv --target rent --output model.gbdt {QUICK}"


def changed(columns, change, rows=ROWS):
    places = [rows[0].index(name) for name in columns.split()]
    return [rows[0], *([change(c) if i in places else c for i, c in enumerate(row)] for row in rows[1:])]


def with_cell(line, column, value):
    rows = [list(row) for row in ROWS]
    rows[line - 1][ROWS[0].index(column)] = value
    return text_of(rows)


def dated(form):
    return text_of(changed("listed", lambda cell: pd.Timestamp(cell).strftime(form)))


def amounts(form):
    """Every other number is written in a form."""
    return "area,rent\n" + "".join(
        f"{('{}' if i % 2 else form).format(i + 0.5)},{i}.5\n" for i in range(20, 80)
    )


def align_columns(rows):
    return "".join(
        "".join((f'"{cell}"' if " " in cell else cell or "NA").rjust(12) for cell in row) + "\n"
        for row in rows
    )


COMMAS = changed("area rent", lambda cell: cell.replace(".", ","))
GROUPED = changed("rent", lambda cell: f"{float(cell):,}")
SWAPPED = changed("area rent", lambda cell: cell.translate(str.maketrans(".,", ",.")), GROUPED)
FORMS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": text_of(ROWS, lineterminator="\r\n"),
    "CR": text_of(ROWS, lineterminator="\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": text_of(ROWS, delimiter="\t"),
    "bars": text_of(ROWS, delimiter="|"),
    "aligned with spaces": align_columns(ROWS),
    "aligned with no-break spaces": align_columns(ROWS).replace("  ", "\N{NO-BREAK SPACE}" * 2),
    "aligned with spaces and tabs": align_columns(ROWS).replace("   ", " \t"),
    "aligned, with decimal commas": "Flats in 2024\r\n\r\n" + align_columns(COMMAS).replace("\n", " \r\n"),
    "semicolons": text_of(ROWS, delimiter=";"),
    "decimal commas": text_of(COMMAS, delimiter=";"),
    "quoted decimal commas": text_of(COMMAS),
    "thousands commas": text_of(GROUPED),
    "thousands points": text_of(SWAPPED, delimiter=";"),
    "all quoted": "\ufeff" + text_of(ROWS, quoting=csv.QUOTE_ALL),
    "blank rows": "".join([*LINES[:9], "\n", ",,,,,\n", *LINES[9:], ",,,,,\n\n"]),
    "a row of spaces": "".join([*LINES[:9], "   \n", ",,\n", *LINES[9:]]),
    "title": "Flats, spring 2024\n\n" + CLEAN,
    "padded title": "Rent,,,,,\n,,,,,\nPlace,,Details,,,\n" + CLEAN,
    "title of two lines": '"Flats\nto let",,,,,\r\n' + CLEAN,
    "Excel's hint": "sep=;\n" + text_of(ROWS, delimiter=";"),
    "all at once": "\ufeffFlats, 2024\r\n\r\n" + text_of(COMMAS, delimiter=";", lineterminator="\r\n"),
    "NA": text_of(changed("area city", lambda cell: cell or "NA")),
    "question marks": text_of(changed("area", lambda cell: cell or "?")),
    "spaces in the header": text_of([[f" {name} " for name in ROWS[0]], *ROWS[1:]]),
    "spaces in cells": text_of(changed("city area zip listed lift rent", lambda cell: f" {cell} ")),
    "spaces before quotes": "".join(", ".join(f'"{cell}"' for cell in row) + "\n" for row in ROWS),
    "a last delimiter": CLEAN.replace("\n", ",\n"),
    "a last delimiter in the header": "".join([LINES[0].replace("\n", ",\n"), *LINES[1:]]),
    "a last delimiter in the rows": "".join([LINES[0], *(line.replace("\n", ",\n") for line in LINES[1:])]),
    "pandas' index": FRAME.to_csv(),
    "an empty column": FRAME.assign(notes=None).to_csv(index=False),
    "TRUE": text_of(changed("lift", str.upper)),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "day first": dated("%d/%m/%Y"),
    "month first": dated("%m/%d/%y %I:%M %p"),
    "month names": dated("%d %B %Y"),
    "a comma before the time": dated("%d.%m.%Y, %H:%M"),
    "weekdays": dated("%A, %B %d, %Y"),
    "a time zone": dated("%Y-%m-%dT02:00:00+02:00"),
    "UTC": dated("%Y-%m-%d 00:00:00.000000000 UTC"),
}


@pytest.fixture(scope="module")
def reference():
    model = GBDTRegressor(n_estimators=8, learning_rate=0.5, device="cpu")
    return model.fit(FRAME.drop(columns="rent"), FRAME["rent"])


@pytest.mark.parametrize("form", ["clean", *FORMS])
def test_a_form_gives_the_model_and_predictions_of_the_data_frame(form, command, reference):
    save("data.csv", FORMS.get(form, CLEAN))
    command(TRAIN)
    assert Path("model.gbdt").read_bytes() == saved(reference)
    command("predict model.gbdt data.csv --output out.csv")
    predictions = load("out.csv")["prediction"]
    if form == "blank rows":  # which are rows of missing values
        assert predictions[[8, 81]].tolist() == reference.predict([[None] * 5] * 2).tolist()
        predictions = predictions.drop([8, 81])
    assert predictions.tolist() == reference.predict(FRAME).tolist()


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("data.csv.gz", gzip.compress(CLEAN.encode()), ""),
        ("data.txt", FORMS["tabs"].encode("utf-16"), "--encoding utf-16"),
        ("data.csv", FORMS["all at once"][1:].encode("cp1252"), "--encoding cp1252"),
        ("data.csv", text_of(ROWS, delimiter=" "), "--delimiter ' '"),
        ("data.txt", align_columns(ROWS), "--delimiter whitespace"),
        ("data.csv", text_of(changed("area", lambda cell: cell or "-999")), "--missing -999"),
        ("data.csv", dated("%Y%m%d"), "--date-format %Y%m%d"),
        ("data", FRAME.set_index(FRAME.index[::-1].astype(str)).to_parquet(), ""),
    ],
    ids=["gzip", "UTF-16", "cp1252", "spaces", "whitespace", "missing", "date format", "Parquet"],
)
def test_other_files_give_that_model_too(name, content, options, command, reference, monkeypatch):
    if "--missing" in options:  # the model also keeps that word
        monkeypatch.setattr(reference._fit, "missing_words", ("-999",))
    save(name, content)
    command(f"{TRAIN.replace('data.csv', name)} {options}")
    assert Path("model.gbdt").read_bytes() == saved(reference)


def test_names_match_whatever_their_case_and_spacing(command, reference):
    save("data.csv", text_of([["CITY", " Area", "Zip ", "Lis ted", "LIFT", "Rent"], *ROWS[1:]]))
    save("new.csv", FRAME[FRAME.columns[::-1]].assign(extra="x"))
    command(TRAIN)
    command("predict model.gbdt new.csv --output out.csv")
    assert load("out.csv")["prediction"].tolist() == reference.predict(FRAME).tolist()


def test_what_was_inferred_is_said(command):
    save("data.csv", FORMS["all at once"])
    said = command(TRAIN).err
    for part in ("regression", "';' between", "decimal commas", "2 lines above", "Dates: 'listed'", "'012'"):
        assert part in said
    assert load_model("model.gbdt").model_.schema.inputs[2].levels == ["007", "012", "100"]


TOTAL = f"Total,,,,,{FRAME['rent'].sum():.1f}\n"
FAULTS = {
    "a stray word": (with_cell(9, "area", "big"), "line 9, column 'area': 'big' is not a number"),
    "a stray word below a title": ("Flats\n\n" + with_cell(9, "area", "#DIV/0!"), "line 11, column 'area'"),
    "a stray word in the target": (with_cell(7, "rent", "ask"), "line 7, column 'rent': 'ask'"),
    "a stray word among dates": (with_cell(8, "listed", "soon"), "line 8, column 'listed': 'soon'"),
    "no such day": (with_cell(8, "listed", "2024-02-30"), "line 8, column 'listed': '2024-02-30'"),
    "two decimal marks": (with_cell(9, "area", "1,5"), "'1,5' is not a number with a decimal point"),
    "a currency": (text_of(changed("area", lambda cell: cell and f"€{cell}")), "has a unit"),
    "a unit": (text_of(changed("area", lambda cell: cell and f"{cell} m²")), "has a unit"),
    "brackets for negatives": (amounts("({})"), "line 2, column 'area': '(20.5)' is not a plain number"),
    "a minus at the end": (amounts("{}-"), "'20.5-' is not a plain number"),
    "limits of detection": (amounts("<{}"), "'<20.5' is not a plain number"),
    "a currency's code": (amounts("EUR {}0"), "'EUR 20.50' is not a plain number"),
    "a debt": (amounts("(${})"), "has a unit"),
    "two units": (amounts("{}k").replace("0.5k", "0.5M"), "'20.5M' has a unit"),
    "xz": (lzma.compress(CLEAN.encode()), "compressed with xz"),
    "no target": (with_cell(4, "rent", ""), "line 4, column 'rent': the target is missing"),
    "a short row": ("".join([*LINES[:5], "Bern,1\n", *LINES[5:]]), "line 6: the row has 2 fields"),
    "a short header": ("".join([LINES[0].removeprefix("city,"), *LINES[1:]]), "line 2: the row has 6 fields"),
    "an open quote": ('rent,note\n1.5,a\n2.5,"b\n3.5,c\n4.5,d\n', "line 3: a quoted field is not closed"),
    "totals": (CLEAN + TOTAL, "line 82, column 'rent': this is the sum"),
    "a second header": (CLEAN + CLEAN, "line 82, column 'rent': 'rent'"),
    "a repeated name": (CLEAN.replace("lift", "area", 1), "2 columns named like 'area'"),
    "a misspelt name": (CLEAN.replace("rent", "rents", 1), "no column 'rent'. Did you mean 'rents'?"),
    "no header": ("".join(LINES[1:]), "--no-header"),
    "day or month": ("day,rent\n01/02/2024,1.5\n03/04/2024,2.5\n", "--date-format %d/%m/%Y or"),
    "decimals or thousands": ("area;rent\n1.234;10\n2.345;20\n", "'1.234' may have decimals or thousands"),
    "another encoding": (CLEAN.encode("cp1252"), "--encoding cp1252"),
    "UTF-16": (CLEAN.encode("utf-16-le"), "--encoding utf-16"),
    "a workbook": (b"PK\x03\x04\x14\0", "a workbook"),
    "nothing": ("", "is empty"),
    "only blanks": ("\n,,\n \n", "is empty"),
    "only a header": (LINES[0].rstrip(), "no rows"),
    "only a target": ("rent\n1.5\n2.5\n", "no column to learn from"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named(fault, refusal):
    content, message = FAULTS[fault]
    save("data.csv", content)
    assert message in refusal(TRAIN)
    assert not Path("model.gbdt").exists()


@pytest.mark.parametrize("name", ["data.csv", "data.parquet"])
def test_numbers_among_many_words_become_categories_with_a_warning(name, command):
    frame = FRAME.assign(ticket=[f"{'AB' * (row % 4 == 0)}{row + 1}" for row in range(len(FRAME))])
    save(name, frame if name.endswith("csv") else frame.to_parquet())
    said = command(f"{TRAIN.replace('data.csv', name)} --quiet").err
    assert "'ticket' is read as categories, because it has 20 words among its numbers" in said


def test_options_settle_what_is_ambiguous(command):
    save("data.csv", "area;grade;rent\n1.234;1;10\n2.345;2;20\n3.456;3+;30\n")
    for mark, least in ((".", 1), (",", 1000)):
        command(f"{TRAIN} --decimal {mark} --categorical grade --drop grade")
        assert least < load_model("model.gbdt").model_.trees.nodes["threshold"][0] < 4 * least
    command(f"{TRAIN} --decimal , --categorical grade")
    assert load_model("model.gbdt").model_.schema.inputs[1].levels == ["1", "2", "3+"]
    save("data.csv", CLEAN)
    command(f"{TRAIN} --numeric zip")
    assert load_model("model.gbdt").model_.schema.inputs[2].kind == "number"


def test_a_file_without_a_header_loses_no_row(command, refusal, reference):
    save("data.csv", "".join(LINES[1:]))
    save("new.csv", FRAME.drop(columns="rent").to_csv(index=False, header=False))
    command(f"{TRAIN.replace('rent', '5')} --no-header")
    for name in ("data.csv", "new.csv"):
        assert "--no-header" in refusal(f"predict model.gbdt {name}")
        command(f"predict model.gbdt {name} --no-header --output out.csv")
        assert load("out.csv")["prediction"].tolist() == reference.predict(FRAME).tolist()


@pytest.mark.parametrize("late", ["  \n", 'Bern,30,007,2024-01-01,True,"1\n2"\n'])
def test_no_row_is_lost_or_repeated_when_a_late_one_needs_a_closer_look(late, command, monkeypatch):
    save("data.csv", CLEAN)
    command(TRAIN)
    monkeypatch.setattr(csv_reader, "BLOCK_CHARACTERS", 1)
    frame = flats(9000).assign(rent=range(9000))
    lines = frame.to_csv(index=False).splitlines(keepends=True)
    save("new.csv", "".join([*lines[:10], ",,,,,\n", *lines[10:8000], late, *lines[8000:]]))
    command("predict model.gbdt new.csv --keep rent --output out.parquet")
    kept = [each for each in pd.read_parquet("out.parquet")["rent"] if each != "1\n2"]
    assert pd.isna(kept.pop(9))
    assert kept == list(map(str, range(9000)))


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr(csv_reader, "BLOCK_CHARACTERS", 150)
    monkeypatch.setattr(csv_reader, "COLUMN_CHARACTERS", 0)
    monkeypatch.setattr(csv_dialect, "SAMPLE_ROWS", 10)


@pytest.mark.parametrize("form", FORMS)
def test_blocks_and_threads_change_nothing(form, command, reference, short_blocks):
    save("data.csv", FORMS[form])
    command(f"{TRAIN} --n-jobs 3")
    assert Path("model.gbdt").read_bytes() == saved(reference)


def test_a_block_may_end_within_quotes(command, reference, short_blocks):
    notes = [f"{row}\n,1.5,007,2024-01-01,True,1,x" * (row % 7 == 6) or "none" for row in range(len(FRAME))]
    save("data.csv", FRAME.assign(note=notes))
    command(f"{TRAIN} --drop note")
    assert Path("model.gbdt").read_bytes() == saved(reference)


def test_a_column_that_starts_as_decimals_is_still_judged_whole(command, refusal, short_blocks):
    save("data.csv", with_cell(70, "area", "1,234.5"))
    command(TRAIN)
    grouped = Path("model.gbdt").read_bytes()
    save("data.csv", with_cell(70, "area", "1234.5"))
    command(TRAIN)
    assert Path("model.gbdt").read_bytes() == grouped
    save("data.csv", with_cell(70, "area", "1,5"))
    for line in (TRAIN, "predict model.gbdt data.csv"):
        assert "line 70, column 'area': '1,5' is not a number" in refusal(line)
    save("data.csv", FRAME.assign(area=[f"{row}.10" + ".1 beta" * (row > 20) for row in range(len(FRAME))]))
    command(TRAIN)
    assert "3.10" in load_model("model.gbdt").model_.schema.inputs[1].levels


@pytest.mark.parametrize("unit", ["h", "D"])
def test_durations_are_read_as_pandas_writes_them(unit, command):
    frame = FRAME.assign(vacant=pd.to_timedelta(FRAME["rent"].round() - 1500, unit))
    save("data.csv", frame)
    command(TRAIN)
    model = GBDTRegressor(n_estimators=8, learning_rate=0.5, device="cpu")
    assert Path("model.gbdt").read_bytes() == saved(model.fit(frame.drop(columns="rent"), frame["rent"]))


def test_bands_and_seats_stay_categories(command):
    seats = [f"{row // 4}{'ABCD'[row % 4]}" for row in range(80)]
    save("data.csv", FRAME.assign(days=["<30", ">30"] * 40, seat=seats))
    assert "Categories: 'city', 'zip', 'days', 'seat'" in command(TRAIN).err


def test_roles_that_clash_are_refused(command, refusal):
    save("data.csv", FRAME.assign(w=[1, 1, -2, 1] * 20, grade=range(80), ok=["Yes", "yes", "No", "No"] * 20))
    assert "'rent' is given to both --target and --weight" in refusal(f"{TRAIN} --weight rent")
    assert "both --numeric and --categorical" in refusal(f"{TRAIN} --numeric zip --categorical ZIP")
    assert "line 4, column 'w': '-2' is negative" in refusal(f"{TRAIN} --weight w")
    assert "classification" in command(f"{TRAIN.replace('rent', 'grade')} --categorical grade").err
    assert "'Yes', 'yes' differ only in case" in command(TRAIN.replace("rent", "ok")).err
