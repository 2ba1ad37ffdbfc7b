"""Takes rows down the trees of a finished model, on either device."""
