# It needs highway-env: pip install highway-env
task: gym:highway_env:parking-v0
strategy: hindsight
iterations: 120
target_return: -7.5
# Twenty seconds are enough to park. The task itself gives up after a hundred.
horizon: 100
step_size: 0.002
strategy_options: {learner: sac, moved_rate: 0, updates: 200, critic_hidden: [128, 128, 128], target_rate: 0.05}
eval_every: 10
eval_episodes: 32
