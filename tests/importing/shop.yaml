# What a team may have written by hand. Every password in it has `hush` in it.
apiVersion: v1
kind: ServiceAccount
metadata: {name: web, annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::1:role/web"}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: web-pages}
data:
  index.html: |
    <h1>{stack} é</h1>
---
apiVersion: v1
kind: Secret
metadata: {name: web-partner}
stringData: {api-key: partner-hush}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {app: web}}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web, team: shop}}
    spec:
      serviceAccountName: web
      containers:
        - name: web
          image: registry.example.com/web:v1.2.0
          args: [serve, --db-password=args-hush]
          ports: [{containerPort: 3000}, {name: metrics, containerPort: 9090}]
          env:
            - {name: REGION, value: eu}
            - {name: SMTP_PASSWORD, value: smtp-hush}
            - {name: API_KEY, valueFrom: {secretKeyRef: {name: web-partner, key: api-key}}}
          resources: {requests: {cpu: 100m}}
          readinessProbe: {httpGet: {path: /ready, port: 3000}}
          volumeMounts: [{name: pages, mountPath: /srv}]
      volumes: [{name: pages, configMap: {name: web-pages}}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{name: http, port: 80, targetPort: 3000}, {name: metrics, port: 9090}]
---
apiVersion: v1
kind: Service
metadata: {name: storefront}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 3000}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec:
  ingressClassName: nginx
  tls: [{hosts: [shop.example.com], secretName: shop-tls}]
  rules:
    - host: shop.example.com
      http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {name: http}}}}]}
---
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: 2
  maxReplicas: 6
  targetCPUUtilizationPercentage: 60
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, labels: {app: db}}
spec:
  serviceName: db
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db, team: shop}}
    spec:
      containers:
        - name: db
          image: registry.example.com/db:v17.0.0
          ports: [{name: sql, containerPort: 5432}]
          env: [{name: REGION, value: eu}]
          volumeMounts: [{name: pgdata, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: pgdata}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec:
  clusterIP: None
  selector: {app: db}
  ports: [{name: sql, port: 5432}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: report}
spec:
  schedule: 0 3 * * *
  jobTemplate:
    spec:
      template:
        metadata: {labels: {team: shop}}
        spec:
          restartPolicy: OnFailure
          containers:
            - name: nightly
              image: registry.example.com/web:v1.2.0
              args: [report]
              env: [{name: REGION, value: eu}]
