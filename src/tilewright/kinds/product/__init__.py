"""Product jobs, and the image jobs that take a product from a foreign machine image."""
