"""All jobs at a glance: the summary, the terminal table and the HTML page."""
