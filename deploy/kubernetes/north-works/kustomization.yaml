# One site. Copy the folder for each: kubectl apply -k deploy/kubernetes/north-works
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: stillwell
nameSuffix: -north-works
resources: [../base]
labels:
  - pairs: { site: north-works }
    includeSelectors: true
images: [{ name: stillwell, newName: registry.example/stillwell-north-works, newTag: "1" }]
configMapGenerator: [{ name: stillwell, files: [site.toml] }]
patches:
  - target: { kind: NetworkPolicy }
    patch: |
      - op: add
        path: /spec/egress/-
        value: { to: [{ ipBlock: { cidr: 192.0.2.11/32 } }], ports: [{ port: 502 }] }
      - op: add
        path: /spec/egress/-
        value: { to: [{ ipBlock: { cidr: 192.0.2.20/32 } }], ports: [{ port: 1883 }] }
