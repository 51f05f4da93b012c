"""What every component and provider shares: the side that talks to Pulumi."""
