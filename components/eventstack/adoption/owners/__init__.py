"""The tools that may have owned an object before Eventstack, one in each file."""
