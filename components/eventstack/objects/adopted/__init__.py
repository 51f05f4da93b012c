"""The last step of a component that adopts: from here on, what it took is like anything that it made."""
