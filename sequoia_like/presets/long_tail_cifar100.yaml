description: Long-tailed CIFAR-100, with 500 to 5 images a class, as in Liu et al. (2022).
setting: incremental_sl
method: lucir
headline: pooled_average
evaluate_tasks: begun
device: auto
dataset: cifar100
increment: [50, 10, 10, 10, 10, 10]
class_order_seed: 1993
imbalance_ratio: 0.01
imbalance_order: shuffled
val_fraction: 0
normalize: {mean: [0.5071, 0.4866, 0.4409], std: [0.2009, 0.1984, 0.2023]}
augment: [crop, flip]
batch_size: 128
encoder: resnet32
active_classes: seen
optimizer: sgd_momentum
reset_optimizer: true
learning_rate: 0.1
lr_schedule: step
lr_milestones: [80, 120]
weight_decay: 0.0005
max_epochs: 160

# The authors' script gives every method the same schedule and memory.
methods:
  er:
    er: {rows_per_class: 20, buffer: herding, replay: pooled}
  icarl:
    icarl: {rows_per_class: 20, replay: pooled}
  bic:
    bic: {rows_per_class: 20}
  lucir:
    encoder: cosine_resnet32
    lucir: {rows_per_class: 20}

published:
  samples: {train: 10847, test: 10000}
  sources:
    - source: Lai et al. (2025), Table 1
      note: It used Liu et al.'s code. Which classes are rare is random, and is drawn anew here.
      figures:
        - {method: lucir, pooled_average: 0.3509}
        - method: lucir
          with: {increment: &ten_more [50, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5]}
          pooled_average: 0.3459
    - source: Lai et al. (2025), Table 2
      note: It used Liu et al.'s code.
      figures:
        - method: lucir
          with: {imbalance_order: ordered, class_order_seed: null}
          pooled_average: 0.4269
        - method: lucir
          with: {imbalance_order: ordered, class_order_seed: null, increment: *ten_more}
          pooled_average: 0.4215
