{{- $password := .Values.password | default (randAlphaNum 32) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
stringData:
  password: {{ quote $password }}
  nats.conf: |
    http_port: 8222
    jetstream { store_dir: /data }
    authorization { user: {{ quote .Values.user }}, password: {{ quote $password }} }
