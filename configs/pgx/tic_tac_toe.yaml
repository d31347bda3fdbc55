task: pgx:tic_tac_toe
strategy: openai_es
iterations: 500
num_directions: 128
episodes: 16
starts: paired
step_size: 0.02
noise_std: 0.1
policy: mlp
policy_options: {hidden: [32], activation: relu}
eval_every: 20
eval_episodes: 4096
