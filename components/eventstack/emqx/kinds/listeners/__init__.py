"""The listeners that EMQX was last seen to have, kept in the state for when it cannot be asked."""
