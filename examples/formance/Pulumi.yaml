name: formance
description: The Formance platform, with a module of your own
runtime:
  name: python
  options:
    # The repository's environment. `eventstack init` writes a project with one of its own.
    virtualenv: ../../.venv
options:
  refresh: always
