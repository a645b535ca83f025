"""Objects in buckets and on web servers, as paths."""
