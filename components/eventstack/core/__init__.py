"""What every planner shares. Nothing here imports Pulumi or a client."""
