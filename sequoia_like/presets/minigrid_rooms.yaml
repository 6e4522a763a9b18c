description: Three MiniGrid rooms, with a goal, then lava, then a locked door. It needs the extra minigrid.
setting: task_incremental_rl
method: ppo
dataset:
  - minigrid:MiniGrid-Empty-Random-5x5-v0
  - minigrid:MiniGrid-LavaGapS5-v0
  - minigrid:MiniGrid-DoorKey-5x5-v0
wrappers: ["minigrid.wrappers:ImgObsWrapper"]
train_steps_per_task: 60000
score_bounds: [0, 1]
encoder: grid

# Tuned on validation episodes, with seeds 10 and up.
methods:
  ppo:
    epochs: 4
    entropy_loss_coef: 0.01
    # The view is partial, and a greedy policy can turn on the spot for ever.
    deterministic_evaluation: false
