"""What jars reads and writes: policies, checkpoints, logs, a run's folder and exports."""
