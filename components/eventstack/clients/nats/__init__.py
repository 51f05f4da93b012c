"""A JetStream client on raw JSON, since nats-py's typed configs drop the fields that they lack."""
