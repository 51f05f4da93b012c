"""Plans a Service whose ports follow the listeners of an EMQX cluster.

clients/emqx.py asks EMQX, listeners.py chooses which listeners to expose, and plan.py makes the Service from them.
"""
