description: Online CIFAR-100 in 20 tasks and one epoch, as in Caccia et al. (2022).
setting: incremental_sl
method: er
headline: pooled_last
evaluate_tasks: begun
device: auto
dataset: cifar100
nb_tasks: 20
class_order: random
val_fraction: 0
batch_size: 10
encoder: slim_resnet18
optimizer: sgd
learning_rate: 0.1
max_epochs: 1

# The values usual in the papers on online continual learning. None was tuned here.
methods:
  er:
    er: {buffer_size: 2000}
  derpp:
    derpp: {buffer_size: 2000}
  er_ace:
    er_ace: {buffer_size: 2000}
  agem:
    agem: {buffer_size: 2000}
  gem:
    gem: {buffer_size: 2000}
  gdumb:
    gdumb: {buffer_size: 2000}
  icarl:
    icarl: {buffer_size: 2000}
  scr:
    scr: {buffer_size: 2000, replay_batch_size: 100, temperature: 0.1, review: true}

published:
  samples: {train: 50000, test: 10000}
  sources:
    - source: the hyperparameter sweep in Caccia et al.'s code (2022)
      note: The figure is the mean of its three runs with a rate of 0.1 and no augmentation.
      differs: The source trains on 95% of the training data, and scores the rest.
      figures:
        - method: er
          with: {normalize: &centred {mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5]}}
          pooled_last: 0.12
          differs: &summed It adds the losses of two forward passes, where we take the mean over one.
        - method: er
          with: {normalize: *centred, er.buffer_size: 5000}
          pooled_last: 0.154
          differs: *summed
        - method: er_ace
          with: {normalize: *centred, output_head: cosine}
          pooled_last: 0.179
        - method: er_ace
          with: {normalize: *centred, output_head: cosine, er_ace.buffer_size: 5000}
          pooled_last: 0.214
    - source: Caccia et al. (2022), Table 2
      note: The figure is a mean of ten runs, and the better of those with and without augmentation.
      differs: The source holds out 5% of the training data for validation.
      figures:
        - method: er
          with: {normalize: *centred, er.buffer_size: 10000}
          pooled_last: 0.198
          differs: *summed
        - method: er_ace
          with: {normalize: *centred, output_head: cosine, er_ace.buffer_size: 10000}
          pooled_last: 0.258
    - source: Mai et al. (2021)
      note: The figure was read second-hand, in issue 4 of the authors' repository.
      figures:
        - method: scr
          with: {nb_tasks: 10, class_order: null, scr.buffer_size: 1000}
          pooled_last: 0.266
