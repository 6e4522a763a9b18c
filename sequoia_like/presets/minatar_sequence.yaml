description: Three MinAtar games in turn, with normalised scores. It needs the `minatar` extra.
setting: task_incremental_rl
method: pqn
# With -v0 every game has the same six actions.
dataset: [MinAtar/Breakout-v0, MinAtar/SpaceInvaders-v0, MinAtar/Asterix-v0]
train_steps_per_task: 300000
num_envs: 128
test_episodes_per_task: 50
# A greedy agent could play for ever. Freeway ends by itself after about 2,500 steps.
max_episode_steps: 5000
# A random agent's return counts as 0, and DQN's after five million steps as 1. The latter are read
# off the plots of Young and Tian (2019).
reference_scores:
  MinAtar/Asterix-v0: [0.4, 17]
  MinAtar/Breakout-v0: [0.5, 10]
  MinAtar/Freeway-v0: [0.1, 50]
  MinAtar/Seaquest-v0: [0.1, 20]
  MinAtar/SpaceInvaders-v0: [2.9, 44]
encoder: minatar
reset_optimizer: true

# Chosen on validation episodes with seed 10.
methods:
  pqn+ewc:
    ewc: {coefficient: 30}
  pqn+clone:
    clone: {coefficient: 10}
