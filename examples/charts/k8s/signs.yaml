apiVersion: v1
kind: ConfigMap
metadata:
  name: signs
data:
  greeting: Open all night
