description: Si-Blurry CIFAR-100 in one pass, on a frozen pretrained ViT, after Moon et al. (2023).
setting: discrete_task_agnostic_sl
method: er
headline: a_auc
evaluate_tasks: begun
device: auto
dataset: cifar100
nb_tasks: 5
disjoint_share: 0.5
blurry_share: 0.1
blurry_sizes: random
val_fraction: 0
# The authors' batch of 64 is half stream and half replay.
batch_size: 32
# This is every 992 samples, where they have 1,000.
eval_every: 31
# They also use CutMix, and shifts of up to 4 pixels in 224.
augment: [{"torchvision.transforms.v2:AutoAugment": {policy: cifar10}}, flip]
encoder: timm/vit_base_patch16_224.augreg_in21k_ft_in1k
freeze_encoder: true
active_classes: seen
optimizer: adam
learning_rate: 0.005
updates_per_batch: 3

# The values in the authors' script.
methods:
  er:
    er: {buffer_size: 2000}
