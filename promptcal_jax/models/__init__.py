"""The prompted vision transformer and its projection heads."""
