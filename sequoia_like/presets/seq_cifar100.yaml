description: Class-incremental CIFAR-100 in ten tasks, as in Mammoth.
setting: incremental_sl
method: er
headline: pooled_last
evaluate_tasks: begun
device: auto
dataset: cifar100
increment: 10
val_fraction: 0
normalize: cifar100
augment: [crop, flip]
batch_size: 32
encoder: resnet18
test_classes: seen
optimizer: sgd
learning_rate: 0.03
lr_schedule: step
lr_milestones: [35, 45]
max_epochs: 50

# Mammoth's values. Its ER-ACE also leaves out the mask and the replay in the first task.
methods:
  er:
    learning_rate: 0.1
    er: {buffer_size: 500, offer_again: true}
  derpp:
    lr_decay: 0.2
    derpp: {buffer_size: 500, alpha: 0.3, beta: 0.5, passes: separate}
  er_ace:
    output_head: cosine
    er_ace: {buffer_size: 500, offer_again: true}

published:
  samples: {train: 50000, test: 10000}
  sources:
    - source: Mammoth's list of reproductions (scripts/reproduce.json)
      figures:
        - {method: derpp, pooled_last: 0.3825}
