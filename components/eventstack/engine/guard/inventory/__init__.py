"""The list of what holds data, which is checked and written before a run changes anything."""
