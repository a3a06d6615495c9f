# The cluster's DNS. It forwards nothing, so a name from outside fails at once.
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns, namespace: kube-system}
data:
  Corefile: |
    . {
      kubernetes cluster.local in-addr.arpa
      ready :8181
      errors
    }
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: coredns, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: coredns}
rules:
  - {apiGroups: [""], resources: [endpoints, namespaces, services], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: coredns}
subjects:
  - {kind: ServiceAccount, name: coredns, namespace: kube-system}
roleRef: {kind: ClusterRole, name: coredns, apiGroup: rbac.authorization.k8s.io}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coredns, namespace: kube-system}
spec:
  selector:
    matchLabels: &labels {k8s-app: kube-dns}
  template:
    metadata: {labels: *labels}
    spec:
      serviceAccountName: coredns
      # Tests may then drain or cut off node-2.
      nodeSelector: {kubernetes.io/hostname: node-1}
      containers:
        - name: coredns
          image: meshsleuth-ci-cluster-system
          imagePullPolicy: Never
          command: [/coredns, -conf, /etc/coredns/Corefile]
          # With no request, it would get the least CPU time of all on a busy machine.
          resources:
            requests: {cpu: 100m}
          readinessProbe:
            httpGet: {port: 8181, path: /ready}
            periodSeconds: 1
            failureThreshold: 30
          volumeMounts:
            - {name: corefile, mountPath: /etc/coredns}
      volumes:
        - {name: corefile, configMap: {name: coredns}}
---
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system}
spec:
  selector: {k8s-app: kube-dns}
  clusterIP: 10.96.0.10
  ports:
    - {name: dns, protocol: UDP, port: 53}
    - {name: dns-tcp, protocol: TCP, port: 53}
