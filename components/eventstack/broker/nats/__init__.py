"""NATS JetStream as a broker.

`kind`, `streams`, `consumers`, `buckets` and `publishing` plan resources and describe their changes without a server.
`handler` and the modules with that word in their names create, update and delete those resources on the server, and
`removal` tells the guard what deleting one would lose.
"""
