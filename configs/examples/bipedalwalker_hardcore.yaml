# The walker among stumps, pits and stairs, with the settings of bipedalwalker.yaml. It does not solve the task.
# Score the whole course with: jars eval RUN --horizon 2000
task: gym:BipedalWalkerHardcore-v3
strategy: ars
horizon: 400
iterations: 200
decay_iterations: 600
num_directions: 12
num_top: 6
step_size: 0.03
final_step_size: 0.01
noise_std: 0.05
final_noise_std: 0.025
starts: paired
scale_rewards: true
reward_clip: 0.2
eval_episodes: 8
