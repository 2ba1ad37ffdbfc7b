"""Parses times of day, on the 24-hour or the 12-hour clock."""

import pyarrow as pa
import pyarrow.compute as pc

_MINUTES_AND_SECONDS = r":[0-5]\d(:[0-5]\d([.,]\d+)?)?"
TIME_OF_DAY = rf"([01]?\d|2[0-3]){_MINUTES_AND_SECONDS}|(0?[1-9]|1[0-2]){_MINUTES_AND_SECONDS}\p{{Zs}}?[ap]m"
FIELDS = r"(?P<hour>\d+):(?P<minute>\d+):?(?P<second>\d*)[.,]?(?P<fraction>\d{0,6})\d*\p{Zs}?(?P<half>\w*)"
FRACTION_DIGITS = 6
HOURS_PER_HALF_DAY = 12
MICROSECONDS_PER_UNIT = {"minute": 60_000_000, "second": 1_000_000}
MICROSECONDS_PER_HOUR = 3_600_000_000


def parse_times(text: pa.Array) -> pa.Array:
    """Convert ``text``, whose values are null or match TIME_OF_DAY, to ``time64[us]``."""
    fields = pc.extract_regex(pc.ascii_lower(text), FIELDS)

    def parse_field(name: str) -> pa.Array:
        return pc.ascii_lpad(pc.struct_field(fields, name), 1, "0").cast(pa.int64())

    half = pc.struct_field(fields, "half")
    hours = parse_field("hour")
    hours = pc.if_else(pc.and_(pc.not_equal(half, ""), pc.equal(hours, HOURS_PER_HALF_DAY)), 0, hours)
    hours = pc.if_else(pc.equal(half, "pm"), pc.add(hours, HOURS_PER_HALF_DAY), hours)
    total = pc.ascii_rpad(pc.struct_field(fields, "fraction"), FRACTION_DIGITS, "0").cast(pa.int64())
    total = pc.add(total, pc.multiply(hours, MICROSECONDS_PER_HOUR))
    for name, microseconds in MICROSECONDS_PER_UNIT.items():
        total = pc.add(total, pc.multiply(parse_field(name), microseconds))
    return total.cast(pa.time64("us"))
