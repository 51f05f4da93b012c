"""The step that clears away a Service's former backends once they are pinned."""
