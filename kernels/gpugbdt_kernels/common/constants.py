"""Constants that kernels of several subjects share."""

NO_INDEX = -1  # an index that refers to nothing
UNLIMITED = 2**31 - 1  # as a depth or a count
SHORT_ROW = 16  # the entries of a sparse row that ``find_entry`` compares at once

# A node queue's size is one word, so that one atomic addition updates it: entries << ROW_BITS | rows.
ROW_BITS = 37
ROW_MASK = (1 << ROW_BITS) - 1
