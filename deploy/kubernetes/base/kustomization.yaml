apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [daemon.yaml, policy.yaml]
labels:
  - pairs: { app.kubernetes.io/name: stillwell }
    includeSelectors: true
