"""`eventstack repair`: undoes drift between deploys, and changes nothing else."""
