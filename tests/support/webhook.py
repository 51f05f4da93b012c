"""A mutating webhook on loopback that raises CPU requests in one namespace, as GKE Autopilot's does."""

import base64
import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sandbox.certificate import write_certificate
from sandbox.processes import LOOPBACK, wait_until

LEAST_CPU = "250m"


def _raised(workload):
    template = "/spec/jobTemplate/spec/template" if workload["kind"] == "CronJob" else "/spec/template"
    pod = workload["spec"].get("jobTemplate", workload)["spec"]["template"]["spec"]
    for index, container in enumerate(pod["containers"]):
        resources = container.get("resources", {})
        requests = resources.get("requests", {})
        if requests.get("cpu", "0m").endswith("m") and int(requests.get("cpu", "0m")[:-1]) < int(LEAST_CPU[:-1]):
            value = resources | {"requests": requests | {"cpu": LEAST_CPU}}
            yield {"op": "add", "path": f"{template}/spec/containers/{index}/resources", "value": value}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = review.pop("request")
        patch = base64.b64encode(json.dumps(list(_raised(request["object"]))).encode()).decode()
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch}
        body = json.dumps(review | {"response": response}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def raising_requests(cluster, namespace, folder):
    certificate, key = write_certificate(folder, [LOOPBACK])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ThreadingHTTPServer((LOOPBACK, 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rule = {"apiGroups": ["apps", "batch"], "apiVersions": ["v1"], "resources": ["deployments", "cronjobs"]}
        hook = {
            "name": "requests.example.com",
            "clientConfig": {
                "url": f"https://{LOOPBACK}:{server.server_port}",
                "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
            },
            "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        kind = "MutatingWebhookConfiguration"
        header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": namespace}}
        cluster.apply(header | {"webhooks": [hook]})
        try:
            trial = ("create", "deployment", "trial", "--image=trial", "--dry-run=server", "--output=json")
            wait_until(lambda: LEAST_CPU in cluster.kubectl(*trial, namespace=namespace), "the webhook to be called")
            yield
        finally:
            cluster.delete(kind, namespace)
            server.shutdown()
