"""Takes over what another tool deployed, and later keeps it or hands it back."""
