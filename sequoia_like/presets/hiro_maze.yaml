description: The U-shaped maze, whose dense reward leads into a wall.
setting: traditional_rl
method: hiro
dataset: sequoia_like/UMazeDense-v0
nb_tasks: 1
train_steps_per_task: 144000
num_envs: 32

# Tuned on validation episodes, with seeds 10 and up. After a shorter warm-up, some seeds never
# find the goal.
methods:
  hiro:
    hidden: [64, 64]
    learning_rate: 0.002
    gamma: 0.95
    exploration_noise: 0.5
    warmup_steps: 96000
    hide_from_worker: [0, 1]
    worker: {gamma: 0.9, updates_per_step: 0.1, tau: 0.02, warmup_steps: 500}
    tau: 0.02
  # The same networks and noise, as many updates as both levels, and the same discount for each step.
  gc_td3:
    hidden: [64, 64]
    learning_rate: 0.002
    gamma: 0.995
    exploration_noise: 0.5
    warmup_steps: 96000
    tau: 0.02
    reward_scale: 0.1
    updates_per_step: 0.2
