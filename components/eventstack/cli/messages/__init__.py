"""`eventstack dead-letters` and `eventstack replay`."""
