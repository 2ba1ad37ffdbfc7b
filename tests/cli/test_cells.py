"""Numbers and kinds, from the text of cells."""

import csv
import io

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpugbdt.data.schema import ColumnSpec
from gpugbdt.readers.category_parser import LevelReader
from gpugbdt.readers.csv_dialect import detect_dialect
from gpugbdt.readers.date_parser import DateReader
from gpugbdt.readers.format_options import FormatOptions
from gpugbdt.readers.number_parser import CellError, NumberReader, ParseOptions
from gpugbdt.readers.type_inference import infer_column

from .tables import text_of


def column(values):
    return pa.chunked_array([values[:1], values[1:]], pa.string())


@given(
    st.lists(st.floats(allow_nan=False) | st.none(), min_size=1),
    st.sampled_from([".,", ".'", ",.", ", ", ",\N{NARROW NO-BREAK SPACE}"]),
    st.booleans(),
)
def test_numbers_keep_every_bit_in_every_spelling(numbers, marks, grouped):
    numbers = [0.5, *numbers]
    spell = str.maketrans(".,", marks)
    text = ["NA" if each is None else format(each, "," * grouped).translate(spell) for each in numbers]
    kind, values = infer_column(column(text), ParseOptions(FormatOptions()))
    assert kind == "number" and values.to_pylist() == numbers


@given(
    st.lists(st.integers(), min_size=3, unique=True), st.integers(0, 300), st.sampled_from(["x", "1st", "<5"])
)
def test_a_stray_word_is_found_wherever_it_is(numbers, row, word):
    text = list(map(str, numbers)) * 100
    text.insert(row, word)
    with pytest.raises(CellError) as caught:
        infer_column(column(text), ParseOptions(FormatOptions()))
    assert caught.value.row == row


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (["1", "0", "-0", "10"], "number"),
        (["05.5", "06.5"], "number"),
        (["true", "FALSE", "NA"], "number"),
        (["NA", None], "number"),
        (["100"] * 300 + ["007"], "category"),
        (["01234", "K1A", "90210", "10115"], "category"),
        (["red", "green", "blue", "3"], "category"),
        (["None", None], "category"),
        (["1.2.3", "1.10.0"], "category"),
        ([f"{row}{seat}" for row in range(1, 30) for seat in "AB"], "category"),
        (["36 months", "60 months"], "category"),
        (["2024-01-31", "2024-2-1"], "date"),
        (["1 day", "30 days"], "category"),
        (["1 days", "-30 days"], "duration"),
    ],
)
def test_kinds(text, kind):
    assert infer_column(column(text), ParseOptions(FormatOptions()))[0] == kind


@pytest.mark.parametrize(
    "text",
    [
        ["01.03.2024", "29.02.2024", "31.02.2024"],
        ["3/1/2023", "1/31/2023", "2/29/2023"],
        ["1 May 2024 10:00", "2 May 2024 11:59", "31 Apr 2024 10:00"],
    ],
)
def test_a_day_that_its_month_lacks_is_refused(text):
    with pytest.raises(CellError, match="is not a date") as caught:
        infer_column(column(text), ParseOptions(FormatOptions()))
    assert caught.value.row == 2


def test_other_columns_settle_a_doubtful_number():
    def read(delimiter, other):
        return NumberReader(ParseOptions(FormatOptions(), delimiter, [[other]]))(
            column(["1.234"])
        ).to_pylist()

    assert read(";", "0,5") == [1234] and read(";", "0.5") == read(",", "x") == [1.234]
    with pytest.raises(CellError, match="decimals or thousands"):
        read(",", "1,2")


def test_what_one_batch_shows_holds_for_the_next():
    numbers, dates = NumberReader(ParseOptions(FormatOptions())), DateReader(ParseOptions(FormatOptions()))
    assert [numbers(column([each]))[0].as_py() for each in ("7", "1,5", "1.234")] == [7, 1.5, 1234]
    assert [dates(column([each]))[0].as_py().month for each in ("31/01/2024", "01/02/2024")] == [1, 2]
    for reader, text in ((numbers, "1.5"), (dates, "01/31/2024")):
        with pytest.raises(CellError):
            reader(column([text]))


def test_levels_are_spelt_as_the_model_has_them():
    reader = LevelReader(
        ParseOptions(FormatOptions()),
        ColumnSpec("category", [" padded", "007", "1", "1.10", "1.1", "3", "NA"]),
    )
    text = ["padded", "007", "7", "True", "1.10", "1.1", "3.0", "NA", "N/A", None, "7"]
    expected = [" padded", "007", "7", "1", "1.10", "1.1", "3", "NA", None, None, "7"]
    assert reader(column(text)).to_pylist() == expected
    assert (reader.n_unseen, reader.first_unseen) == (2, "7")


@given(
    st.lists(st.lists(st.text('ab1,;|\t"', min_size=1, max_size=4), min_size=3, max_size=3), min_size=1),
    st.sampled_from(",;|\t"),
    st.sampled_from(["", "Prices; all, 2024\n\n", "y\n"]),
)
def test_the_header_is_found_whatever_the_cells_hold(rows, delimiter, title):
    rows = [["x, m", "y", "z; kg"], *(row for row in rows if "".join(row).strip())]
    text = title + text_of(rows, delimiter=delimiter)
    layout = detect_dialect(text, None, ["y"], True)
    body = io.StringIO("".join(text.splitlines(keepends=True)[layout.first_line - 1 :]))
    assert [layout.names, *csv.reader(body, delimiter=layout.delimiter)] == rows


def test_without_a_header_a_nearly_empty_first_row_is_data():
    assert detect_dialect("1,,,\n1,2,3,4\n", None, [], False).first_line == 1
