"""Makes a random application from a seed: valid Kubernetes objects, written as oddly as charts write them."""

import base64
import random

RBAC = "rbac.authorization.k8s.io"
TEXTS = (
    *("plain", "", " ", "1e3", "0755", "1.10", "yes", "null", "~", "<<", "=", "2024-01-01", "0x1F", "12:30", "-"),
    *("a: b #c", "'", '"', "\\n", "*x", "&x", "!x", "[1]", '{"a": 1}', "{stack}", "{environment}", "%s", "<a>"),
    *("two\nlines ", "\nleading", "end\n\n", "  indented\nless", "cr\r\nlf", "tab\t", "\x1b[1m"),
    *("é", "a\u2028b", "\xa0", "\ufeffmark", "😀", "$", "$$", "$(", "${HOME}", "$(date)", "$$(A)", "$(NONE)"),
)
CONTROLS = ("\x85", "a\x7fb", "\x9b1m")
"""Pulumi's provider cannot send these as they are, so they go only where a Secret or `binaryData` can stand in."""
PASSWORDS = ("hunter2hunter2", "p$$a'ss w/ord", "postgres://app:hunter2@db:5432/app", "first9\nsecond9\n")
NAMES = ("A", "B", "LEVEL", "PORT", "STACK", "DEBUG", "lower", "dotted.name", "with-dash", "1ST", "_X", "URL")
FILES = ("app.conf", "a", ".hidden", "A", "LEVEL", "1")
PORT_NAMES = ("http", "web", "grpc", "metrics", "admin")
KINDS = ("Deployment", "Deployment", "Deployment", "StatefulSet", "StatefulSet", "CronJob", "Job", "DaemonSet")


def application(seed, namespace, storage_class="standard"):
    """Every name begins with `s<seed>-`, so several applications can share a namespace."""
    return _Maker(seed, namespace, storage_class).objects


class _Maker:
    def __init__(self, seed, namespace, storage_class):
        self.rng, self.prefix, self.namespace = random.Random(seed), f"s{seed}-", namespace
        self.storage_class, self.objects, self.texts = storage_class, [], TEXTS
        self.sources = [self.data(kind, f"{kind[0].lower()}{n}") for kind in ("ConfigMap", "Secret") for n in (1, 2)]
        self.account = self.access() if self.chance(0.4) else None
        for name in ("api", "web", "worker")[: self.rng.randint(1, 3)]:
            self.workload(self.pick(*KINDS), name)

    def chance(self, share):
        return self.rng.random() < share

    def pick(self, *options):
        return self.rng.choice(options)

    def few(self, options, most):
        return self.rng.sample(options, self.rng.randint(0, min(most, len(options))))

    def some(self, share=0.3, **fields):
        return {key: value for key, value in fields.items() if self.chance(share)}

    def add(self, api_version, kind, name, **body):
        place = {} if kind.startswith("Cluster") else {"namespace": self.namespace}
        metadata = {"name": self.prefix + name, **place, **self.some(0.2, annotations={"note": self.pick(*TEXTS)})}
        self.objects.append({"apiVersion": api_version, "kind": kind, "metadata": metadata, **body})
        return self.prefix + name

    def data(self, kind, name):
        values = {key: self.pick(*TEXTS, *CONTROLS * (kind == "Secret")) for key in self.few(FILES, 3)}
        body = {"data" if kind == "ConfigMap" else "stringData": values}
        if self.chance(0.2):
            binary = {"blob": base64.b64encode(b"\xff\xfe" + self.rng.randbytes(4).replace(b"\0", b"")).decode()}
            body["binaryData" if kind == "ConfigMap" else "data"] = binary
        return kind, self.add("v1", kind, name, **body, **self.some(0.1, immutable=True)), list(values)

    def access(self):
        account, scope = self.add("v1", "ServiceAccount", "app"), self.pick("", "Cluster")
        rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"], **self.some(resourceNames=["a"])}]
        name = self.pick("app", "reads:pods") + (f"-{self.namespace}" if scope else "")
        role = {
            "apiGroup": RBAC,
            "kind": f"{scope}Role",
            "name": self.add(f"{RBAC}/v1", f"{scope}Role", name, rules=rules),
        }
        subjects = [{"kind": "ServiceAccount", "name": account, "namespace": self.namespace}]
        self.add(f"{RBAC}/v1", f"{self.pick('', scope)}RoleBinding", name, roleRef=role, subjects=subjects)
        return account

    def text(self):
        parts = (
            f"$({self.pick(*NAMES)})" if self.chance(0.4) else self.pick(*self.texts) for _ in range(self.pick(1, 1, 2))
        )
        return "".join(parts)

    def variable(self, name):
        kind, source, keys = self.pick(*self.sources)
        if self.chance(0.7):
            return {"name": name, "value": self.text()} if self.chance(0.95) else {"name": name}
        field = "secretKeyRef" if kind == "Secret" else "configMapKeyRef"
        reference = {"key": self.pick(*keys)} if keys and self.chance(0.8) else {"key": "absent", "optional": True}
        path = self.pick("metadata.name", "status.podIP", "metadata.labels['app']")
        others = {"fieldRef": {"fieldPath": path}}, {"resourceFieldRef": {"resource": "limits.memory"}}
        return {"name": name, "valueFrom": self.pick(*others, *[{field: {"name": source, **reference}}] * 3)}

    def variables(self, may_repeat):
        variables = [self.variable(name) for name in self.few(NAMES, 6)]
        if may_repeat and self.chance(0.3):
            name = self.pick("MODE", "OPTS")
            variables.insert(0, {"name": name, "value": self.pick("info", "", "a b")})
            variables.append({"name": "AUDIT", "value": f"$({name})"})
            variables.append({"name": name, "value": self.pick("debug", f"$({name}) -v")})
        if may_repeat and self.chance(0.25):
            variables.append({"name": "DB_PASSWORD", "value": self.pick(*PASSWORDS)})
            variables += [{"name": "LOGIN", "value": "app:$(DB_PASSWORD)"}] * self.chance(0.5)
        return variables

    def variable_sources(self):
        return [
            {"secretRef" if kind == "Secret" else "configMapRef": {"name": name}, **self.some(prefix="X_")}
            for kind, name, _ in self.few(self.sources, 2)
        ]

    def volume(self, name):
        kind, source, keys = self.pick(*self.sources)
        field = "secret" if kind == "Secret" else "configMap"
        items = self.some(items=[{"key": key, "path": f"in/{key}"} for key in keys[:2]]) if keys else {}
        direct = {"secretName" if kind == "Secret" else "name": source, **items, **self.some(0.2, defaultMode=0o400)}
        projected = {"projected": {"sources": [{field: {"name": source, **items}}]}}
        downward = {"downwardAPI": {"items": [{"path": "pod", "fieldRef": {"fieldPath": "metadata.name"}}]}}
        empty = {"emptyDir": self.some(medium="Memory")}
        return {"name": name, **self.pick(*[{field: direct}] * 3, projected, downward, empty, empty)}

    def ports(self, first, may_repeat):
        names = self.rng.sample(PORT_NAMES, 3)
        ports = [
            {"containerPort": first + index, **self.some(0.8, name=name), **self.some(0.3, protocol="TCP")}
            for index, name in enumerate(names[: self.pick(0, 1, 1, 2)])
        ]
        if ports and self.chance(0.25):
            again = {"containerPort": ports[0]["containerPort"], "name": names[2]}
            ports.append(again if may_repeat and self.chance(0.6) else again | {"protocol": "UDP"})
        return ports

    def probe(self, ports):
        actions = [{"exec": {"command": ["sh", "-c", self.pick(*TEXTS)]}}]
        for port in (each for each in ports if each.get("protocol") != "UDP"):
            target = self.pick(port["containerPort"], port.get("name", port["containerPort"]))
            actions += {"httpGet": {"path": "/up?a=1", "port": target}}, {"tcpSocket": {"port": target}}
        return self.pick(*actions) | self.some(periodSeconds=7, initialDelaySeconds=0, failureThreshold=3)

    def container(self, name, volumes, may_repeat, ports=None):
        paths = self.rng.sample(("/etc/app", "/data", "/tmp", "/etc/app.d/x y", "/config/main", "/var/run/"), 4)
        mounts = [
            {"name": each, "mountPath": path, **self.some(0.2, readOnly=self.chance(0.7), subPath=self.pick(*FILES))}
            for each, path in zip(self.few([*volumes, *volumes[:1]], 4), paths, strict=False)
        ]
        image = f"registry.example.com/{name}{self.pick(':v1.0.0', ':1.10', ':latest', '', '@sha256:' + 'a' * 64)}"
        container = {"name": name, "image": image, "env": self.variables(may_repeat), "volumeMounts": mounts}
        container |= self.some(
            command=["run", self.text()],
            args=[self.text(), self.text()],
            envFrom=self.variable_sources(),
            workingDir="/srv",
            resources={"requests": {"cpu": self.pick("1m", 0.001, "0.002")}, "limits": {"memory": "1024Ki"}},
            securityContext=self.some(0.5, readOnlyRootFilesystem=True, runAsUser=0, privileged=False),
        )
        if ports is not None:
            probes = {f"{key}Probe": self.probe(ports) for key in ("liveness", "readiness", "startup")}
            container |= {"ports": ports} | self.some(**probes)
        return container

    def workload(self, kind, name):
        # A Job's template cannot change, so it must be one that can be applied as it is.
        may_repeat = kind != "Job"
        volumes = [self.volume(each) for each in self.few(("config", "tmp", "certs", "config-main"), 3)]
        self.texts = (*TEXTS, *CONTROLS * may_repeat)
        if self.chance(0.2):
            files = self.add("v1", "ConfigMap", f"{name}-files", data={"a": "plain", "odd": self.pick(*CONTROLS)})
            volumes.append({"name": "files", "configMap": {"name": files}})
        names, ports = [each["name"] for each in volumes], self.ports(self.pick(80, 8080, 9000), may_repeat)
        main = self.container(self.pick("main", self.prefix + name), names, may_repeat, ports)
        pod = {"containers": [main], "volumes": volumes, "initContainers": []}
        if self.chance(0.25):
            pod["containers"].append(self.container("helper", names, may_repeat, [{"containerPort": 7000}]))
        for each in self.few(("warm", "proxy", "agent"), 2) if self.chance(0.4) else ():
            restarts = {"restartPolicy": "Always"} if each != "warm" else {}
            pod["initContainers"].append(self.container(each, names, may_repeat) | restarts)
        aliases = [{"ip": "192.0.2.1", "hostnames": [host]} for host in ("a", "b")[: 1 + may_repeat]]
        pod |= self.some(0.15, enableServiceLinks=False, hostAliases=aliases, securityContext={"fsGroup": 5})
        pod |= self.some(0.5, serviceAccountName=self.account) if self.account else {}
        selector = {"app": self.prefix + name} | self.some(tier="back", **{"app.kubernetes.io/name": "shop"})
        template = {"metadata": {"labels": selector | self.some(team="a")}, "spec": pod}
        if kind in ("Job", "CronJob"):
            pod["restartPolicy"] = self.pick("Never", "OnFailure")
            job = {"template": template, **self.some(backoffLimit=2)}
            spec = job if kind == "Job" else {"schedule": "0 0 29 2 *", "jobTemplate": {"spec": job}}
            self.add("batch/v1", kind, name, spec=spec)
            return
        spec = {"selector": {"matchLabels": selector}, "template": template}
        spec |= {} if kind == "DaemonSet" else self.some(0.6, replicas=self.pick(0, 1, 2, 2))
        spec |= self.stateful(name, main) if kind == "StatefulSet" else {}
        self.add("apps/v1", kind, name, spec=spec)
        self.traffic(name, selector, ports)

    def stateful(self, name, main):
        spec = {"serviceName": self.prefix + name + self.pick("", "-headless", "-peers")} | self.some(
            ordinals={"start": self.pick(1, 5)},
            podManagementPolicy="Parallel",
            updateStrategy=self.pick(
                {"type": "OnDelete"}, {"type": "RollingUpdate"}, {"rollingUpdate": {"partition": 1}}
            ),
        )
        if self.chance(0.8):
            claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
            templates = [{"metadata": {"name": "store"}, "spec": claim | {"storageClassName": self.storage_class}}]
            main["volumeMounts"].append({"name": "store", "mountPath": "/store", **self.some(subPath="db")})
            policy = {"whenDeleted": "Delete", **self.some(whenScaled="Delete")}
            spec |= {"volumeClaimTemplates": templates, **self.some(0.5, persistentVolumeClaimRetentionPolicy=policy)}
        return spec

    def traffic(self, name, selector, container_ports):
        ports = [
            {
                "name": self.pick(each.get("name", f"port-{index}"), f"p{index}"),
                "port": each["containerPort"] + 1000 * index + self.pick(0, 100),
                "protocol": each.get("protocol", "TCP"),
                "targetPort": self.pick(each["containerPort"], each.get("name", each["containerPort"])),
            }
            for index, each in enumerate(container_ports)
            if self.chance(0.85)
        ]
        if ports:
            spec = {"selector": selector, "ports": ports} | self.pick(
                {}, {}, {"type": "NodePort"}, {"clusterIP": "None"}
            )
            service = self.add("v1", "Service", self.pick(name, name, f"{name}-svc"), spec=spec)
            if self.chance(0.4):
                self.ingress(name, service, ports[0])
        if self.chance(0.25):
            rules = self.pick([], [{}], [{"from": [{"podSelector": {}}], "ports": [{"port": 8080}]}])
            policy = {"podSelector": self.pick({"matchLabels": selector}, {}), "ingress": rules}
            self.add("networking.k8s.io/v1", "NetworkPolicy", name, spec=policy)

    def ingress(self, name, service, port):
        backend = {"service": {"name": service, "port": self.pick({"name": port["name"]}, {"number": port["port"]})}}
        kinds = (("/", "Prefix"), ("/a/", "Exact"), ("/b(/|$)(.*)", "ImplementationSpecific"))
        hosts = [f"{self.prefix}{name}.example.com", f"*.{self.prefix}{name}.example.com"][: self.pick(1, 1, 2)]
        rules = []
        for host in hosts:
            chosen = self.rng.sample(kinds, self.pick(1, 2))
            paths = [{"path": path, "pathType": kind, "backend": backend} for path, kind in chosen]
            rules.append({"host": host, "http": {"paths": paths}})
        spec = {"rules": rules} | self.some(ingressClassName="nginx", tls=[{"hosts": hosts[:1], "secretName": "tls"}])
        self.add("networking.k8s.io/v1", "Ingress", self.pick(name, f"{name}-public"), spec=spec)
