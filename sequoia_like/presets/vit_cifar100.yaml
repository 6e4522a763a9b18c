description: CIFAR-100 in ten tasks of ten classes on a pretrained ViT-B/16, as in PILOT.
setting: incremental_sl
method: l2p
headline: pooled_last
evaluate_tasks: begun
device: auto
dataset: cifar100
increment: 10
class_order_seed: 1993
val_fraction: 0
encoder: timm/vit_base_patch16_224.augreg_in21k
encoder_crop: 0.875
# PILOT leaves the normalisation out, although these weights were trained with one.
encoder_normalize: false
augment: [{resized_crop: {area: [0.05, 1]}}, flip]
optimizer: adam
reset_optimizer: true
# InfLoRA's schedule, for the methods that have none of their own.
batch_size: 128
max_epochs: 20
learning_rate: 0.0005
lr_schedule: cosine

# PILOT's values.
methods:
  l2p: {batch_size: 16, max_epochs: 5, learning_rate: 0.001875, lr_schedule: constant}
  dualprompt: {batch_size: 24, max_epochs: 5, learning_rate: 0.001, lr_schedule: constant}
  coda_prompt: {learning_rate: 0.001}
  lora: {active_classes: current}
  olora: {active_classes: current}
  slca:
    batch_size: 64
    optimizer: sgd_momentum
    learning_rate: 0.01
    weight_decay: 0.0005
    lr_schedule: step
    lr_milestones: [18]
  simplecil: {augment: []}
  aper: {batch_size: 48}
  ranpac:
    batch_size: 48
    adapt_first_task: true
    projection_size: 10000
    search_ridge: true

published:
  samples: {train: 50000, test: 10000}
  sources:
    - source: Table 1 of the paper on TUNA
      note: The figure was read second-hand.
      figures:
        - method: simplecil
          pooled_last: 0.8126
          note: It is for twenty tasks, but SimpleCIL's last score does not depend on their number.
        - method: l2p
          with: {increment: 5}
          pooled_last: 0.7993
          pooled_average: 0.8594
          differs: A whole test batch chooses the prompts there, and training images have no central crop.
        - method: coda_prompt
          with: {increment: 5}
          pooled_last: 0.8196
          pooled_average: 0.8911
          differs: &crop Training images have no central crop there.
        - {method: slca, with: {increment: 5}, pooled_last: 0.8855, pooled_average: 0.9249, differs: *crop}
        - {method: ranpac, with: {increment: 5}, pooled_last: 0.9062, pooled_average: 0.94, differs: *crop}
