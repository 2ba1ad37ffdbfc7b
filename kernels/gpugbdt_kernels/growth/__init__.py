"""Tree growth. The modules here run on both devices."""
