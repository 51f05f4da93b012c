"""Plans the headless Services through which Dapr's sidecars find each other.

Workloads come from files, Pulumi resources or the cluster. Their annotations say which app they belong to, and plan.py
gives each app one Service.
"""
