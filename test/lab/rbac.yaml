# What a k3s server grants its apiserver and its agents. PRODUCT stands for k3s or rke2.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kube-apiserver-kubelet-admin}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kubelet-api-admin"}
subjects: [{kind: User, name: kube-apiserver}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "system:PRODUCT-controller"}
rules:
  - {apiGroups: [""], resources: [nodes, endpoints, pods], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces, endpoints, pods], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]} # k3s only
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]} # k3s only
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "system:PRODUCT-controller"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:PRODUCT-controller"}
subjects: [{kind: User, name: "system:PRODUCT-controller"}]
