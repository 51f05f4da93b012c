"""`eventstack takeover`: ends an adoption, one way or the other."""
