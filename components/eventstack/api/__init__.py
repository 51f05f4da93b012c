"""The four components that users import. Each observes, plans, and hands its plan to the engine."""
