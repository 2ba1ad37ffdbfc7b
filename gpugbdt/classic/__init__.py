"""ID3, C4.5, CART and random forests."""
