"""KEDA's ScaledObject, as far as others have to know it."""

API_VERSION = "keda.sh/v1alpha1"
KIND = "ScaledObject"
SCALED_BY = "eventstack.dev/scaled-by"
"""On a workload that has a ScaledObject of its own name. Without it nobody needs the right to ask for one."""
PAUSED_REPLICAS = "autoscaling.keda.sh/paused-replicas"
