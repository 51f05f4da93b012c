# What `pulumi preview` and `eventstack status` need. It changes no object, but it reads every Secret and can connect
# to every pod, so give it only to code that you trust. docs/operations.md explains it.
# Add a rule for each further kind under a stack's `objects`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: eventstack-previewer
rules:
  # The objects that Eventstack applies. Secrets and ConfigMaps that pods refer to are read too.
  - apiGroups: [""]
    resources: [configmaps, persistentvolumeclaims, secrets, serviceaccounts, services]
    verbs: &read [get, list]
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: *read}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: *read}
  - {apiGroups: [batch], resources: [cronjobs], verbs: *read}
  - {apiGroups: [dapr.io], resources: [components, configurations, subscriptions], verbs: *read}
  - {apiGroups: [gateway.networking.k8s.io], resources: [httproutes], verbs: *read}
  - {apiGroups: [networking.k8s.io], resources: [ingresses, networkpolicies], verbs: *read}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: *read}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings, roles], verbs: *read}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [eventstack-stack], verbs: [get]}

  # Whether a migration still runs, and whether a Deployment is healthy.
  - {apiGroups: [batch], resources: [jobs], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list]}

  # Why a pod does not run, for `eventstack status`.
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}

  # The tunnel to NATS or EMQX at a `*.svc` address.
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}

  # Only for `autoscaler.lag`.
  - {apiGroups: [keda.sh], resources: [scaledobjects, triggerauthentications], verbs: *read}

  # Only for `eventstack:dapr`.
  - {apiGroups: [apps], resources: [daemonsets], verbs: *read}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [get]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list]}

  # Only for EMQX with `backends: pinned`.
  - {apiGroups: [""], resources: [endpoints], verbs: *read}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get]}

  # Only to take over from Formance's operator, NACK or Strimzi.
  - {apiGroups: [formance.com, jetstream.nats.io], resources: ["*"], verbs: *read}
  - {apiGroups: [kafka.strimzi.io], resources: [kafkatopics], verbs: *read}

  # Only to see what would go with a CRD, a Namespace or a custom resource that leaves `objects`.
  - {apiGroups: ["*"], resources: ["*"], verbs: [list]}
