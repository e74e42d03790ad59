# Only Prometheus may come in, and only DNS go out. Each site adds its own sources.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: stillwell }
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: stillwell }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
      ports: [{ port: http }]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: kube-system }
      ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
