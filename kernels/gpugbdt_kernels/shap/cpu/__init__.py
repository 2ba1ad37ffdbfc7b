"""TreeSHAP on the CPU."""
