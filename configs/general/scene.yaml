# For any legged robot's model file. A light model has taken its steps after about six minutes.
strategy: ppo
policy: mlp
policy_options: {hidden: [128, 64], activation: swish}
observation_clip: 5
iterations: none
max_steps: 36000000
max_seconds: 600
fit_to_budget: true
step_size: 0.04
final_step_size: 0.002
noise_std: 0.3
strategy_options: {discount: 0.95, far_discount: 0.99}
eval_every: 200
eval_episodes: 64
