"""From the user's tables, labels and weights to binned columns."""
