"""Many-core programs: their files, their rules, and their exact energy and time."""
