"""The step that takes a Service over from the Dapr operator."""
