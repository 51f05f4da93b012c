{{- $password := .Values.password | default (randAlphaNum 32) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
stringData:
  url: redis://:{{ urlquery $password }}@{{ .Release.Name }}.{{ .Release.Namespace }}.svc:6379
  valkey.conf: |
    requirepass {{ quote $password }}
    maxmemory {{ .Values.maxMemory }}
    maxmemory-policy allkeys-lru
    save ""
