apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }} }
  template:
    metadata:
      labels: {app: {{ .Release.Name }} }
      annotations:
        checksum/secret: {{ include (print .Template.BasePath "/secret.yaml") . | sha256sum }}
    spec:
      containers:
        - name: cache
          image: {{ .Values.image }}
          command: {{ toJson .Values.command }}
          readinessProbe:
            tcpSocket: {port: 6379}
            periodSeconds: 2
          volumeMounts:
            - {name: config, mountPath: /config}
      volumes:
        - name: config
          secret: {secretName: {{ .Release.Name }} }
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {app: {{ .Release.Name }} }
  ports:
    - {name: cache, port: 6379}
