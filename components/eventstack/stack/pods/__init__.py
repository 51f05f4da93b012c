"""Plans the workloads of a stack, their pods, and the data that those read."""
