description: CORA's six Atari games (Powers et al., 2022), twice. It needs the `atari` extra.
setting: incremental_rl
method: ppo
device: auto
dataset:
  - atari/SpaceInvaders
  - atari/Krull
  - atari/BeamRider
  - atari/Hero
  - atari/StarGunner
  - atari/MsPacman
cycles: 2
train_steps_per_task: 50000000
eval_every: 250000
frame_stack: 4
# A random agent's score counts as 0, and a human tester's as 1, as is usual for Atari-57.
reference_scores:
  atari/SpaceInvaders: [148.0, 1668.7]
  atari/Krull: [1598.0, 2665.5]
  atari/BeamRider: [363.9, 16926.5]
  atari/Hero: [1027.0, 30826.4]
  atari/StarGunner: [664.0, 10250.0]
  atari/MsPacman: [307.3, 6951.6]
encoder: nature

# The values that are usual for Atari. They have not been tuned here.
methods:
  ppo:
    learning_rate: 0.00025
    epochs: 3
    clip_range: 0.1
    gamma: 0.99
    gae_lambda: 0.95
    entropy_loss_coef: 0.01
    deterministic_evaluation: false
  dqn:
    learning_rate: 0.0001
    minibatch_size: 32
    buffer_size: 1000000
    warmup_steps: 20000
    target_update_every: 2000
    exploration_share: 0.02
    huber_delta: 1
    gamma: 0.99
    n_steps: 3
    final_epsilon: 0.05
  pqn:
    learning_rate: 0.00025
