"""Programs for the spatial computer: building, scoring, placing and running them."""
