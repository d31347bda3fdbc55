task: bitflip-64
policy_options: {hidden: [256], activation: relu}
strategy_options: {discount: 0.99}
iterations: 1000000
max_seconds: 600
eval_every: 50
# Half of the bits differ at the start, so perfect play returns -31.
target_return: -32
