task: pgx:tic_tac_toe
strategy: openai_es
strategy_options: {weight_decay: 0}
iterations: 5500
num_directions: 128
episodes: 16
# Twins meet the same random moves, so that their difference is the policy's.
starts: paired
policy: mlp
policy_options: {hidden: [64], activation: tanh}
# A search soon settles on its opening replies, and keeps bad ones. Wide noise delays that, and a race picks.
noise_std: 0.4
final_noise_std: 0.15
step_size: 0.02
final_step_size: 0.015
decay_iterations: 2000
entrants: 4
turn_iterations: 500
eval_every: 50
eval_episodes: 32768
