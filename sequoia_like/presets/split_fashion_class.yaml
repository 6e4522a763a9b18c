description: Split Fashion-MNIST among all ten classes, in one epoch, as in Buzzega et al. (2020).
setting: incremental_sl
method: baseline
dataset: fashion_mnist
nb_tasks: 5
val_fraction: 0
batch_size: 32
hidden: [256, 256]
optimizer: sgd
learning_rate: 0.1
max_epochs: 1
