name: charts
description: Two services, with NATS and a cache as Helm charts
runtime:
  name: python
  options:
    toolchain: pip
    virtualenv: .venv
options:
  refresh: always
