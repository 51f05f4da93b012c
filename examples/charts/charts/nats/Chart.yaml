apiVersion: v2
name: nats
description: One NATS server with JetStream on a volume
version: 1.0.0
