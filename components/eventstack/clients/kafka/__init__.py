"""Talks to Kafka: its topics, groups and records."""
