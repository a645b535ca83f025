"""Generated programs: products and learners."""
