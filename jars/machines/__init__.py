"""What a command runs on: devices, memory, the cluster and XLA's cache."""
