task: go1
strategy: ppo
policy: mlp
policy_options: {hidden: [64, 64], activation: swish}
observation_clip: 5
iterations: none
max_seconds: 200
fit_to_budget: true
step_size: 0.04
final_step_size: 0.004
noise_std: 0.3
eval_every: 200
eval_episodes: 64
