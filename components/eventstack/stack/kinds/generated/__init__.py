"""A stack's generated passwords and keys, which are made once and kept in Pulumi's state, encrypted."""
