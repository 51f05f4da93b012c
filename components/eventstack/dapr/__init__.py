"""DaprService: the headless Service through which Dapr's sidecars find each other.

Workloads come from files, Pulumi resources or the cluster. Their annotations say which app they are, and plan.py gives
each app one Service.
"""
