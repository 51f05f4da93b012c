"""Our words for those of Kubernetes and Compose."""

from collections.abc import Collection

from eventstack.model.problems import choose_from

# Each is told only where the key that it starts with is known.
_OURS = {
    "env: {NAME: value}": ("environment",),
    "envFrom: [{secret: NAME}]": ("env_file", "envFile"),
    "secret: NAME": ("secretRef",),
    "configMap: NAME": ("configMapRef",),
    "command": ("entrypoint",),
    "args": ("cmd",),
    "sidecars: {NAME: {image: …}}": ("containers", "extraContainers", "sidecarContainers"),
    "liveness": ("livenessProbe", "healthcheck"),
    "readiness": ("readinessProbe",),
    "startup": ("startupProbe",),
    "port": ("containerPort", "targetPort", "expose"),
    "servicePort": ("published",),
    "serviceType": ("service", "type"),
    "http: {path: /…}": ("ingress", "path", "paths"),
    "paths": ("rules", "hosts", "pathType"),
    "className": ("ingressClassName", "class"),
    "configs": ("configMap", "configMaps", "configmap"),
    "storage: {NAME: {mountPath: /data, size: 10Gi}}": ("volumeClaimTemplates", "persistence", "pvc", "statefulSet"),
    "storageClassName": ("storageClass",),
    "size": ("resources", "capacity", "storage"),
    "replicas": ("replicaCount", "scale", "deploy"),
    "autoscaler": ("autoscaling", "hpa", "horizontalPodAutoscaler"),
    "cpu": ("targetCPUUtilizationPercentage",),
    "disruptionBudget": ("pdb", "podDisruptionBudget"),
    "resources: {limits: …}": ("limits", "requests", "mem_limit", "cpus", "memory", "cpu"),
    "securityContext": ("user", "runAsUser", "read_only", "privileged", "cap_add", "cap_drop", "capabilities"),
    "podSecurityContext": ("fsGroup", "sysctls"),
    "terminationGracePeriodSeconds": ("stop_grace_period",),
    "imagePullPolicy": ("pull_policy", "pullPolicy"),
    "version": ("tag", "imageTag"),
    "labels": ("podLabels",),
    "serviceAccountName": ("serviceAccount",),
    "serviceAccounts: {NAME: {rules: …}}": ("rbac", "roles", "roleBindings"),
    "images: {pullSecrets: [NAME]}": ("imagePullSecrets",),
    "cronJobs: {NAME: {schedule: …}}": ("schedule", "cron"),
    "dependsOn": ("links", "needs"),
    "after": ("dependsOn", "depends_on"),
    "pubsub": ("pubsubname", "pubsubName"),
    "route": ("routes",),
    "modules": ("services",),
    "networkPolicies: true": ("networks", "networkPolicy"),
}


def instead_of(wrong: str, known: Collection[str]) -> str:
    """The fix for an unknown key."""
    for ours, theirs in _OURS.items():
        if wrong in theirs and ours.partition(":")[0] in known:
            return f"Here that is `{ours}`."
    return choose_from(wrong, known)
