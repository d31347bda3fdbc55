# For any task that has no preset, and with --strategy auto in place of the task's own.
strategy: auto
policy: mlp
policy_options: {activation: swish}
observation_clip: 5
# With no budget, it ends when it no longer gains, and after five minutes at most.
iterations: none
