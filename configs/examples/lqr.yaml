# The ARS paper's unstable linear system. The Riccati controller costs 0.137 a step: a return near -41.
task: lqr
strategy: ars
iterations: 300
num_directions: 32
step_size: 0.004
final_step_size: 0.0005
noise_std: 0.004
# The best policy is linear in the raw state, and twins that share their noise tell small gains apart.
normalize: false
starts: paired
eval_episodes: 256
