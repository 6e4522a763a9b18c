description: The U-shaped maze, whose deceptive dense reward leads into a wall.
setting: traditional_rl
method: hiro
dataset: sequoia_like/UMazeDense-v0
nb_tasks: 1
train_steps_per_task: 64000
num_envs: 16

# Tuned on validation episodes, with seeds 10 and up. Seeds 0 to 2 had been scored before that.
methods:
  hiro:
    hidden: [64, 64]
    learning_rate: 0.002
    gamma: 0.95
    # With a deterministic manager, some seeds stay short of the goal.
    manager_entropy: true
    temperature: 0.2
    warmup_steps: 25000
    hide_from_worker: [0, 1]
    worker: {gamma: 0.9, updates_per_step: 0.1, tau: 0.02, warmup_steps: 500}
    tau: 0.02
  # The same networks, the updates of both levels in each step, and the same discount for each step.
  gc_td3:
    hidden: [64, 64]
    learning_rate: 0.002
    gamma: 0.995
    exploration_noise: 0.5
    warmup_steps: 25000
    tau: 0.02
    reward_scale: 0.1
    updates_per_step: 0.2
  gc_sac:
    hidden: [64, 64]
    learning_rate: 0.002
    gamma: 0.995
    temperature: 0.2
    warmup_steps: 25000
    tau: 0.02
    reward_scale: 0.1
    updates_per_step: 0.2
