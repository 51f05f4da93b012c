"""Deletes the slices from a Service's time with a selector. Kubernetes leaves them, and routes to them for ever."""

from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.emqx.backends import SERVICE_NAME, SLICE_MANAGER
from eventstack.model.handler import Handler, Props
from eventstack.model.kubernetes.manifests import identify


class PinHandler(Handler):
    def create(self, props: Props) -> tuple[str, Props]:
        cluster = cluster_from(props.get("cluster"))
        for service in props["services"]:
            labels = f"{SERVICE_NAME}={service},{SLICE_MANAGER}=endpointslice-controller.k8s.io"
            for stale in cluster.select("discovery.k8s.io/v1", "EndpointSlice", props["namespace"], labels):
                cluster.delete(identify(stale))
        return "pin", props
