description: CIFAR-100 in ten tasks of ten classes with 2,000 exemplars, as in PyCIL.
setting: incremental_sl
method: icarl
headline: pooled_average
evaluate_tasks: begun
device: auto
dataset: cifar100
increment: 10
class_order_seed: 1993
val_fraction: 0
normalize: cifar100
augment: [crop, flip, {color_jitter: {brightness: 0.247}}]
batch_size: 128
encoder: resnet32
active_classes: seen
optimizer: sgd_momentum
reset_optimizer: true
learning_rate: 0.1
lr_schedule: step
first_task_epochs: 200
first_task_milestones: [60, 120, 170]
first_task_weight_decay: 0.0005
# The later tasks of plain fine-tuning. Each method has a schedule of its own.
max_epochs: 80
lr_milestones: [40, 70]
weight_decay: 0.0002

# PyCIL's values. It has no LUCIR, whose schedule is the one in Liu et al.'s code (2022).
methods:
  er:
    max_epochs: 70
    lr_milestones: [30, 50]
    er: {buffer_size: 2000, buffer: herding, replay: pooled}
  icarl:
    max_epochs: 170
    lr_milestones: [80, 120]
    icarl: {buffer_size: 2000, replay: pooled, loss: softmax, temperature: 2}
  wa:
    max_epochs: 170
    lr_milestones: [60, 100, 140]
    wa: {buffer_size: 2000}
  bic:
    max_epochs: 170
    lr_milestones: [60, 100, 140]
    first_task_epochs: null
    first_task_milestones: null
    first_task_weight_decay: null
    bic: {buffer_size: 2000, optimizer: learner}
  lucir:
    encoder: cosine_resnet32
    max_epochs: 160
    lr_milestones: [80, 120]
    weight_decay: 0.0005
    first_task_epochs: null
    first_task_milestones: null
    first_task_weight_decay: null
    lucir: {buffer_size: 2000}
  der_expand:
    max_epochs: 170
    lr_milestones: [80, 120, 150]
    der_expand: {buffer_size: 2000}
  foster:
    max_epochs: 170
    lr_schedule: cosine
    lr_milestones: []
    first_task_milestones: null
    weight_decay: 0.0005
    foster: {buffer_size: 2000, epochs: 130, scored: boosted}

published:
  samples: {train: 50000, test: 10000}
  sources:
    - source: the plot in PyCIL's README
      note: The figure was read off the plot, to within 0.01.
      figures:
        - {method: er, pooled_last: 0.41}
        - method: icarl
          pooled_last: 0.495
          note: The plot does not say whether it scores the head or, as we do, the nearest mean.
        - {method: bic, pooled_last: 0.51}
        - {method: wa, pooled_last: 0.525}
        - {method: der_expand, pooled_last: 0.585}
        - method: foster
          pooled_last: 0.625
          note: It is the curve FOSTER B4.
          differs: &augmented The curve may come from the authors' own code, which adds AutoAugment and Cutout.
        - {method: foster, with: {foster.scored: student}, pooled_last: 0.615, differs: *augmented}
    - source: FOSTER's README
      figures:
        - method: foster
          with:
            foster.scored: student
            augment:
              - crop
              - flip
              - color_jitter: {brightness: 0.247}
              - torchvision.transforms.v2:AutoAugment: {policy: cifar10}
              - cutout
          pooled_average: 0.729
