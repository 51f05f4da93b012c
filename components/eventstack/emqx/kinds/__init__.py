"""The kinds of resource that an EMQX Service needs beside itself, one folder each."""
