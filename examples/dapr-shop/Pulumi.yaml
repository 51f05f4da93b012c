name: dapr-shop
description: A shop of Dapr apps, with no objects and no patches
runtime:
  name: python
  options:
    # The repository's environment. `eventstack init` writes a project with one of its own.
    virtualenv: ../../.venv
options:
  refresh: always
