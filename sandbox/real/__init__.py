"""The real node: kubelet and containerd in namespaces of their own, with locally built images."""
