description: Class-incremental CIFAR-10 in five tasks, as in Mammoth (Buzzega et al., 2020).
setting: incremental_sl
method: er
headline: pooled_last
evaluate_tasks: begun
device: auto
dataset: cifar10
increment: 2
val_fraction: 0
normalize: cifar10
augment: [crop, flip]
batch_size: 32
encoder: resnet18
test_classes: seen
optimizer: sgd
learning_rate: 0.1
max_epochs: 50

# The authors' values for a buffer of 500. Those for other sizes are with their figures.
methods:
  er:
    er: {buffer_size: 500, offer_again: true}
  derpp:
    learning_rate: 0.03
    derpp: {buffer_size: 500, alpha: 0.2, beta: 0.5, passes: separate}

published:
  samples: {train: 50000, test: 10000}
  sources:
    - source: Buzzega et al. (2020), Table 2
      note: The figure is a mean of ten runs, and was read second-hand.
      figures:
        - method: er
          pooled_last: 0.5774
          note: Mammoth's own list of reproductions now gives 0.6339.
        - {method: er, with: {er.buffer_size: 200}, pooled_last: 0.4479}
        - {method: er, with: {er.buffer_size: 5120}, pooled_last: 0.8247}
        - {method: derpp, pooled_last: 0.727}
        - method: derpp
          with: {derpp.buffer_size: 200, derpp.alpha: 0.1}
          pooled_last: 0.6488
        - method: derpp
          with: {derpp.buffer_size: 5120, derpp.alpha: 0.1, derpp.beta: 1}
          pooled_last: 0.8524
