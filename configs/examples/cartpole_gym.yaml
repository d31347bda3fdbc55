# Gymnasium's own CartPole, stepped in worker processes. 500 is the most that an episode can earn.
task: gym:CartPole-v1
strategy: ars
iterations: 100
num_directions: 16
num_top: 8
step_size: 0.05
noise_std: 0.1
eval_every: 5
target_return: 500
