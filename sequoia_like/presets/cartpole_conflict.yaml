description: Three CartPole tasks whose observations and actions are permuted, so they conflict.
setting: task_incremental_rl
method: a2c
dataset: CartPole-v1
shift: permute
nb_tasks: 3
train_steps_per_task: 250000
num_envs: 32
score_bounds: [0, 500]

# Tuned on validation episodes, with seeds 10 and up.
methods:
  a2c: &a2c
    learning_rate: 0.002
    lr_schedule: linear
    gamma: 0.98
    entropy_loss_coef: 0.003
  baseline: *a2c
  ppo:
    epochs: 4
    minibatch_size: 512
    learning_rate: 0.003
