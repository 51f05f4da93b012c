"""Times Eventstack beside its baselines. Run it with `make bench`."""
