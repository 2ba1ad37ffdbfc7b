"""The table on which the files in tests/models/format-1-categories were trained."""

import datetime

import numpy as np
import pandas as pd

CODES = np.arange(60) % 5


def make_category_table() -> pd.DataFrame:
    """Return a column for each way in which format 1 spelled a level that is not text."""
    instants = pd.date_range("2024-01-01", periods=5, freq="36h")
    durations = pd.to_timedelta([0.5, 90, 3600, 86400, -200_000], unit="s")
    doses = np.array([0.1, 0.2, 1 / 3, 0.4, 2.5])
    columns = {
        "datetime64": instants,
        "date": np.array(instants.date, object),
        "zoned": pd.Categorical(instants.tz_localize("UTC").tz_convert("Asia/Tokyo")),
        "timedelta64": durations,
        "timedelta": pd.Categorical(durations),
        "month": pd.period_range("1990-01", periods=5, freq="M"),
        "quarter": pd.period_range("1990Q1", periods=5, freq="Q-MAR"),
        "time": np.array([datetime.time(hour, 30, 0, 250_000 * (hour % 2)) for hour in range(5)], object),
        "float32": doses.astype(np.float32),
        "both_widths": np.array([0.1, float(np.float32(0.1)), 0.2, float(np.float32(0.2)), 3.0]),
    }
    return pd.DataFrame({name: values[CODES] for name, values in columns.items()})
