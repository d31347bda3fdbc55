# Self-play: it trains against its past selves alone, and is evaluated against the random opponent.
task: pgx:tic_tac_toe
strategy: ars
opponent: pool
opponent_options: {pool_size: 32, pool_every: 50, random_move_rate: 0.5}
entrants: 1
iterations: 1500
decay_iterations: 1500
