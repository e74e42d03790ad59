apiVersion: v1
kind: Service
metadata: { name: stillwell }
spec:
  clusterIP: None
  ports: [{ name: http, port: 9410 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: stillwell }
spec:
  replicas: 1 # two would poll the field twice, and displace each other at the broker
  serviceName: stillwell
  podManagementPolicy: Parallel # or a pod that a bad site file keeps from being ready is never replaced
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: daemon
          image: stillwell
          args: [run, /etc/stillwell/site.toml]
          ports: [{ name: http, containerPort: 9410 }]
          # Healthy means that samples are being completed. A silent field is an alarm, and restarts nothing.
          startupProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 5, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5, failureThreshold: 3 }
          # A stuck daemon must still be scraped, so that its alert fires.
          readinessProbe: { tcpSocket: { port: http } }
          resources:
            requests: { cpu: 50m, memory: 320Mi }
            limits: { cpu: "1", memory: 768Mi } # the first start compiles
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: site, mountPath: /etc/stillwell, readOnly: true }
            - { name: state, mountPath: /var/lib/stillwell }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: site, configMap: { name: stillwell } }
        - { name: tmp, emptyDir: { sizeLimit: 64Mi } }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 2Gi } }
