description: Three Pendulum tasks whose observations and actions are permuted, so they conflict.
setting: task_incremental_rl
method: sac
dataset: Pendulum-v1
shift: permute
nb_tasks: 3
train_steps_per_task: 6000
num_envs: 4
score_bounds: [-1600, 0]

# Tuned on validation episodes, with seeds 10 and up.
methods:
  sac:
    hidden: [64, 64]
    learning_rate: 0.003
    gamma: 0.98
    tau: 0.02
    # With ReLU, units that were dead in a task have no Fisher, and come alive to spoil it.
    activation: elu
  sac+ewc:
    ewc: {coefficient: 10000}
