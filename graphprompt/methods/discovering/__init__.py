"""What the category-discovery methods share."""
