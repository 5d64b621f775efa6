# Three replicas. Set the image (built from the Dockerfile), the Secret's values and the config, and run
# `bloomgate install` once against the database, before applying this.
apiVersion: v1
kind: Secret
metadata:
  name: bloomgate
stringData:
  DATABASE_URL: postgresql://gateway:PASSWORD@postgres/shop
  REDIS_URL: redis://:PASSWORD@redis:6379
  BLOOMGATE_ADMIN_TOKEN: "" # the gateway refuses to start until this is set
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: bloomgate
data:
  bloomgate.json: |
    {
      "listen": "0.0.0.0:8080",
      "upstream": "http://products:3000",
      "postgres": "${DATABASE_URL}",
      "redis": "${REDIS_URL}",
      "admin": { "listen": "0.0.0.0:8081", "token": "${BLOOMGATE_ADMIN_TOKEN}" },
      "threads": 2,
      "log": { "format": "json" },
      "routes": [{ "path": "/products/{id}", "table": "products", "column": "id" }]
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bloomgate
spec:
  replicas: 3
  selector:
    matchLabels: { app.kubernetes.io/name: bloomgate }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: bloomgate }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35 # the pause below, then timeouts.drain_ms
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: bloomgate }
      containers:
        - name: bloomgate
          image: bloomgate:0.3.0
          envFrom:
            - secretRef: { name: bloomgate }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 8081 }
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 3
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          lifecycle:
            preStop:
              # Connections keep arriving until every node has learned that the pod is going.
              exec: { command: [sleep, "5"] }
          resources:
            # Memory is for cache.memory_mb, and for each filter twice while it is rebuilt.
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/bloomgate, readOnly: true }
      volumes:
        - name: config
          configMap: { name: bloomgate }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bloomgate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: bloomgate }
---
apiVersion: v1
kind: Service
metadata:
  name: bloomgate
spec:
  selector: { app.kubernetes.io/name: bloomgate }
  ports:
    - { name: http, port: 80, targetPort: http }
