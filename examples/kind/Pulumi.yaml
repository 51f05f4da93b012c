name: kind-shop
description: The demo shop with its own NATS and PostgreSQL
runtime:
  name: python
  options:
    toolchain: pip
    virtualenv: .venv
options:
  refresh: always
