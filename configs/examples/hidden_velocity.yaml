# Run it from the checkout. With `--policy linear --policy-options "{}"` the pole falls.
task: examples/hidden_velocity.py:task
policy: recurrent
policy_options: {hidden: 4}
strategy: sep_cma_es
population_size: 128
noise_std: 0.3
iterations: 300
target_return: 1000
