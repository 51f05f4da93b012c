# An account for each of the two roles. For logins by OIDC, bind your own users or groups instead.
apiVersion: v1
kind: Namespace
metadata:
  name: eventstack
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: deployer, namespace: eventstack}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: eventstack-deployer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: eventstack-deployer}
subjects:
  - {kind: ServiceAccount, name: deployer, namespace: eventstack}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: previewer, namespace: eventstack}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: eventstack-previewer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: eventstack-previewer}
subjects:
  - {kind: ServiceAccount, name: previewer, namespace: eventstack}
