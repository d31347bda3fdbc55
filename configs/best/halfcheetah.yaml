task: halfcheetah
strategy: ppo
seed: 0
iterations: 18000
policy: mlp
policy_options: {hidden: [64, 64], activation: swish}
observation_clip: 5
step_size: 0.04
final_step_size: 0.002
decay_iterations: 11000
# Wide noise can find a faster gait, but not from every start.
noise_std: 1.0
strategy_options: {entropy_weight: 0.02, short_share: 0.9}
entrants: 8
turn_iterations: 500
eval_every: 250
eval_episodes: 64
