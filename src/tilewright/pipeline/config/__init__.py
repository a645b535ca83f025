"""Reading, checking and expanding the config."""
