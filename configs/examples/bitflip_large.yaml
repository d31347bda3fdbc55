# About the most bits that two cores solve in 10 minutes.
task: bitflip-90
strategy: hindsight
policy_options: {hidden: [256], activation: relu}
strategy_options: {discount: 0.99, buffer_episodes: 1024}
iterations: 1000000
max_seconds: 600
eval_every: 25
# Half of the bits differ at the start, so perfect play returns -44.
target_return: -45
