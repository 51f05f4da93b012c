"""Objects as other tools leave them."""

import json

IMAGE = "registry.example.com/app"
PASSWORD = "plain-hunter2"
SELECTOR = {"app": "orders"}


def deployment(name="orders", version="v1.0.0", selector=None, **container):
    labels = selector or {"app": name}
    main = {
        "name": name,
        "image": f"{IMAGE}:{version}",
        "args": [f"--password={PASSWORD}"],
        "ports": [{"name": "http", "containerPort": 8080}],
        "env": [{"name": "TOKEN", "value": PASSWORD}, {"name": "LEFT_OVER", "value": PASSWORD}],
        "livenessProbe": {"httpGet": {"port": "http", "httpHeaders": [{"name": "auth", "value": PASSWORD}]}},
    }
    proxy = {"name": "proxy", "image": "registry.example.com/proxy:v1", "env": [{"name": "KEY", "value": PASSWORD}]}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [main | container, proxy]}}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "labels": labels}, "spec": spec}


def service(name="orders", **spec):
    ports = [{"name": "web", "port": 8080, "targetPort": "http"}]
    spec = {"selector": {"app": name}, "ports": ports, **spec}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def write_chart(project, *manifests):
    project.write("chart/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n")
    project.write("chart/templates/all.yaml", "\n---\n".join(map(json.dumps, manifests)))
