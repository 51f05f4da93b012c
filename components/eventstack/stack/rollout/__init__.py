"""A stack's rollout: the order of its steps, the Jobs that run once, and stopping and resuming pods around them."""
