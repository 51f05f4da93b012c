image: valkey/valkey:8-alpine
command: [valkey-server, /config/valkey.conf]
maxMemory: 100mb
password: "" # By default the chart makes one up.
