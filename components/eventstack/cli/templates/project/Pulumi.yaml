name: "@name@"
description: Event-driven service stacks on Kubernetes
runtime:
  name: python
  options:
    toolchain: pip
    virtualenv: .venv
options:
  # Makes `preview` show drift and `up` repair it.
  refresh: always
