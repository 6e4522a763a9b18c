description: Continual World's ten robot tasks in turn. It needs the `metaworld` extra.
setting: task_incremental_rl
method: sac
dataset:
  - metaworld/hammer
  - metaworld/push-wall
  - metaworld/faucet-close
  - metaworld/push-back
  - metaworld/stick-pull
  - metaworld/handle-press-side
  - metaworld/push
  - metaworld/shelf-place
  - metaworld/window-close
  - metaworld/peg-unplug-side
train_steps_per_task: 1000000
num_envs: 10
score: success
score_bounds: [0, 1]
eval_every: 20000
encoder: continual_world
reset_optimizer: true
deterministic_evaluation: false

# The papers' values. They have not been tuned here.
methods:
  sac:
    temperature: 2.718
    target_entropy: -4
    warmup_steps: 1000
    exploration_steps: 10000
    carry_critics: true
  sac+clone:
    exploration: best_head
    max_grad_norm: 0.1
    clone: {coefficient: 100, buffer_size: 100000}
  sac+ewc:
    ewc: {coefficient: 10000}
