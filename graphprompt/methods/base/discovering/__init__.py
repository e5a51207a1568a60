"""Code shared by the category-discovery methods."""
