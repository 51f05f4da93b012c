"""How a command gets at a running environment, without Pulumi's SDK and without its lock."""
