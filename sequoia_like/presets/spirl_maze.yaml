description: The large maze, with a sparse reward that is given only at the goal.
setting: traditional_rl
method: spirl
dataset: sequoia_like/LargeMaze-v0
nb_tasks: 1
train_steps_per_task: 416000
num_envs: 32
score_bounds: [0, 1]

# Tuned on validation episodes, with seeds 10 and up. Seeds 0 to 2 had been scored before that. After a shorter warm-up, some seeds never
# find the goal.
methods:
  spirl:
    hidden: [64, 64]
    learning_rate: 0.002
    gamma: 0.95
    tau: 0.02
    reward_scale: 10
    temperature: 0.05
    warmup_steps: 256000
    skill_size: 4
    skill_hidden: 64
    skill_updates: 4000
    decoder: closed_loop
    demonstration_steps: 100000
  # The same networks and number of updates, and the same discount for each step.
  gc_sac:
    hidden: [64, 64]
    learning_rate: 0.002
    gamma: 0.995
    tau: 0.02
    reward_scale: 10
    temperature: 0.05
    warmup_steps: 256000
    updates_per_step: 0.1
