# The permissions that Airflow's workers and triggerer need in the namespace where training pods run.
# The accounts' names are those of Airflow's Helm chart, in the same namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mldiag-pod-launcher
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # Only for do_xcom_push.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # Only to install mldiag in images that lack it.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mldiag-pod-launcher
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: mldiag-pod-launcher
subjects:
  - kind: ServiceAccount
    name: airflow-worker
  - kind: ServiceAccount
    name: airflow-triggerer
