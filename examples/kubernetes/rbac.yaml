# The least that the Hub needs, for a release in the namespace "labpod".
# Zero to JupyterHub makes the account "hub".
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: labpod-hub, namespace: labpod}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, delete]
  # For the progress of a start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # For a job's output on its page. Zero to JupyterHub's own Role lacks this.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # For `labpod exec`. Zero to JupyterHub's own Role lacks this too.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # For a job's command, variables and input. Zero to JupyterHub's own Role has these.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
  # Only with storage_pvc_ensure. For delete_pvc, add delete.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: labpod-hub, namespace: labpod}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: labpod-hub}
subjects: [{kind: ServiceAccount, name: hub, namespace: labpod}]
---
# Free capacity depends on everyone's pods. This lets the Hub read their specs, with any variables written in them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: labpod-capacity}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: labpod-capacity}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: labpod-capacity}
subjects: [{kind: ServiceAccount, name: hub, namespace: labpod}]
