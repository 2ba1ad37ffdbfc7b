"""TreeSHAP on a GPU."""
