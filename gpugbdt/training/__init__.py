"""The boosting rounds, and the growth of a round's trees on each device."""
