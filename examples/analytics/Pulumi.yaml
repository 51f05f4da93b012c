name: analytics
description: Reads the orders of another project's shop
runtime:
  name: python
  options:
    toolchain: pip
    virtualenv: .venv
options:
  refresh: always
