"""The subcommands. Each imports its stage when called, so that the others start quickly."""
