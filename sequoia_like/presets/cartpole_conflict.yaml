description: Three CartPole tasks whose observations and actions are permuted, so they conflict.
setting: task_incremental_rl
method: a2c
dataset: CartPole-v1
shift: permute
nb_tasks: 3
train_steps_per_task: 100000
