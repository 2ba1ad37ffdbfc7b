"""A small table with every kind of column, and ways to write it."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd

QUICK = "--n-estimators 8 --learning-rate 0.5"


def flats(n_rows=80, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "city": random.choice(["Bern", "Cork, IE", "Zürich"], n_rows),
            "area": random.uniform(20, 90, n_rows).round(2),
            "zip": random.choice(["007", "012", "100"], n_rows),
            "listed": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(360, size=n_rows), "D"),
            "lift": random.random(n_rows) < 0.5,
        }
    )
    effects = (frame["city"] == "Zürich") + (frame["zip"] == "007") + (frame["listed"].dt.month > 6) * 1
    frame["rent"] = (20 * frame["area"] + 300 * effects + 400 * frame["lift"]).round(1)
    frame.loc[3::11, "area"] = np.nan
    frame.loc[5::17, "city"] = None
    return frame


def cells(frame):
    return list(csv.reader(io.StringIO(frame.to_csv(index=False))))


def text_of(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def save(name, content):
    content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def load(name):
    return pd.read_csv(name, engine="pyarrow")
