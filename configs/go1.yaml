task: go1
strategy: ppo
policy: mlp
policy_options: {hidden: [64, 64], activation: swish}
observation_clip: 5
iterations: none
max_seconds: 180
fit_to_budget: true
population_size: 512
step_size: 0.025
final_step_size: 0.002
noise_std: 0.3
strategy_options: {epochs: 1, discount: 0.93, far_discount: 0.98}
eval_every: 200
eval_episodes: 128
