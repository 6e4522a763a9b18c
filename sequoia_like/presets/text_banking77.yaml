description: The 77 intents of Banking77 (Casanueva et al., 2020) in seven tasks, on DistilBERT.
setting: incremental_sl
method: er
headline: pooled_last
evaluate_tasks: begun
device: auto
# The authors' folder with train.csv and test.csv, which you provide.
dataset: banking_data
text_column: text
target: category
max_text_bytes: 512
increment: 11
class_order_seed: 1993
val_fraction: 0
encoder: hf/distilbert/distilbert-base-uncased
max_tokens: 64
batch_size: 16
max_epochs: 3
optimizer: adamw
reset_optimizer: true
learning_rate: 0.0001

methods:
  er:
    er: {buffer_size: 385}
  lora: {learning_rate: 0.001}
  olora: {learning_rate: 0.003, active_classes: current}
