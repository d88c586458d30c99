"""Running stages in one process, and showing and recording what happens."""
