# For a Gymnasium goal environment. Its steps are dear, so a generation has few episodes and many updates.
strategy: hindsight
policy: mlp
policy_options: {hidden: [128, 128], activation: relu}
observation_clip: 5
num_directions: 4
strategy_options: {updates: 100, buffer_episodes: 2048, moved_rate: 0.5}
