# For any task with --strategy ppo, in place of the task's own preset.
strategy: ppo
policy: mlp
policy_options: {activation: swish}
observation_clip: 5
iterations: none
max_seconds: 300
fit_to_budget: true
step_size: 0.04
final_step_size: 0.004
eval_every: 100
