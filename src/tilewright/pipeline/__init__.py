"""From a config to artifacts: what must run, and one thin step for each rule."""
