"""Number systems: what each accepts, how it is stored, and how it reduces."""
