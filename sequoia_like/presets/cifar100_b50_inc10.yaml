description: CIFAR-100 with 50 classes first, then five tasks of ten, and 20 exemplars a class, as in PyCIL.
setting: incremental_sl
method: icarl
headline: pooled_average
evaluate_tasks: begun
device: auto
dataset: cifar100
increment: [50, 10, 10, 10, 10, 10]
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
    er: {rows_per_class: 20, buffer: herding, replay: pooled}
  icarl:
    max_epochs: 170
    lr_milestones: [80, 120]
    icarl: {rows_per_class: 20, replay: pooled, loss: softmax, temperature: 2}
  wa:
    max_epochs: 170
    lr_milestones: [60, 100, 140]
    wa: {rows_per_class: 20}
  bic:
    max_epochs: 170
    lr_milestones: [60, 100, 140]
    first_task_epochs: null
    first_task_milestones: null
    first_task_weight_decay: null
    bic: {rows_per_class: 20, optimizer: learner}
  lucir:
    encoder: cosine_resnet32
    max_epochs: 160
    lr_milestones: [80, 120]
    weight_decay: 0.0005
    first_task_epochs: null
    first_task_milestones: null
    first_task_weight_decay: null
    lucir: {rows_per_class: 20}
  der_expand:
    max_epochs: 170
    lr_milestones: [80, 120, 150]
    der_expand: {rows_per_class: 20}
  foster:
    max_epochs: 170
    lr_schedule: cosine
    lr_milestones: []
    first_task_milestones: null
    weight_decay: 0.0005
    foster: {rows_per_class: 20, epochs: 130, scored: boosted}

published:
  samples: {train: 50000, test: 10000}
  sources:
    - source: the plot in PyCIL's README
      note: The figure was read off the plot, to within 0.01. The size of its memory is not stated.
      figures:
        - {method: er, pooled_last: 0.41}
        - method: icarl
          pooled_last: 0.52
          note: The plot does not say whether it scores the head or, as we do, the nearest mean.
        - method: bic
          pooled_last: 0.49
          note: PyCIL holds out 2 to 4 samples a class, where we hold out 2.
        - {method: wa, pooled_last: 0.56}
        - {method: der_expand, pooled_last: 0.62}
        - method: foster
          pooled_last: 0.645
          note: It is the curve FOSTER B4.
          differs: &augmented The curve may come from the authors' own code, which adds AutoAugment and Cutout.
        - {method: foster, with: {foster.scored: student}, pooled_last: 0.64, differs: *augmented}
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
          pooled_average: 0.701
