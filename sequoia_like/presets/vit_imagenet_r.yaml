description: ImageNet-R in ten tasks of twenty classes on a pretrained ViT-B/16, as in PILOT.
setting: incremental_sl
method: l2p
headline: pooled_last
evaluate_tasks: begun
device: auto
# A folder that you provide. Without train/ and test/, a fifth of each class is held out.
dataset: imagenet-r
image_size: 256
increment: 20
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
max_epochs: 50
learning_rate: 0.0005
lr_schedule: cosine

# The authors' values for ImageNet-R with coda_prompt, inflora and ranpac. The others have CIFAR-100's.
methods:
  l2p: {batch_size: 16, max_epochs: 5, learning_rate: 0.001875, lr_schedule: constant}
  dualprompt: {batch_size: 24, max_epochs: 5, learning_rate: 0.001, lr_schedule: constant}
  coda_prompt: {learning_rate: 0.001}
  lora: {active_classes: current}
  olora: {active_classes: current}
  inflora:
    inflora: {threshold: 0.98}
  slca:
    batch_size: 64
    max_epochs: 20
    optimizer: sgd_momentum
    learning_rate: 0.01
    weight_decay: 0.0005
    lr_schedule: step
    lr_milestones: [18]
  simplecil: {augment: []}
  aper: {batch_size: 48}
  ranpac:
    batch_size: 16
    adapt_first_task: true
    first_task_epochs: 10
    first_task_learning_rate: 0.05
    first_task_weight_decay: 0.005
    projection_size: 10000
    search_ridge: true

published:
  samples: {train: 24000, test: 6000}
  sources:
    - source: Table 1 of the paper on TUNA
      note: The figure was read second-hand.
      differs: Images keep their proportions there, and training images have no central crop.
      figures:
        - {method: simplecil, pooled_last: 0.5455}
        - {method: coda_prompt, pooled_last: 0.7227, pooled_average: 0.7797}
        - {method: ranpac, pooled_last: 0.7794, pooled_average: 0.8298}
