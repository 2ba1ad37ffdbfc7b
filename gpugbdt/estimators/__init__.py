"""The public estimators, and what they share."""
