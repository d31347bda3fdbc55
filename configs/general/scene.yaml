# For any legged robot's model file. With its start and its report, a run takes about five minutes.
strategy: ppo
policy: mlp
policy_options: {hidden: [64, 64], activation: swish}
observation_clip: 5
iterations: none
max_seconds: 200
fit_to_budget: true
step_size: 0.04
final_step_size: 0.002
noise_std: 0.3
strategy_options: {discount: 0.95, far_discount: 0.99}
eval_every: 200
eval_episodes: 64
