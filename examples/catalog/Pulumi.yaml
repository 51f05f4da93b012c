name: catalog
description: Two tenants of one product, from a catalog in Python
runtime:
  name: python
  options:
    toolchain: pip
    virtualenv: .venv
options:
  refresh: always
