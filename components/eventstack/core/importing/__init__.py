"""What every source of `eventstack import` shares: the reader, the report, the secrets and the printed result."""
