"""TreeSHAP by quadrature."""
