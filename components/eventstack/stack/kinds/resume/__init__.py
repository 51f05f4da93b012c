"""The step that starts again what a Run stopped."""
