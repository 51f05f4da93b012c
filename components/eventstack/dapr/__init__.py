"""DaprService: the headless Service through which Dapr's sidecars find each other."""
