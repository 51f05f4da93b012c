"""NATS JetStream as a broker.

`kind`, `streams`, `consumers`, `buckets` and `publishing` plan resources and describe their changes without a server.
The modules whose names end in `handler` create, update and delete those resources on the server.
"""
