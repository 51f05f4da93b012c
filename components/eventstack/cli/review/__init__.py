"""`eventstack review`: a preview or two plans in, a pull-request comment out. Only `engine` and `git` do I/O."""
