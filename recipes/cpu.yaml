# A model that passes the swap test, from public dialogues and without ratings. docs/training.md has the files.
#   dialoflow train recipes/cpu.yaml --data_dir FOLDER
model_name_or_path: distilbert/distilgpt2
train_file:
  - dailydialog/train.zip
  - bst/val.json
  - topical_chat/valid_freq.json
  - topical_chat/valid_rare.json
validation_file: dailydialog/validation.zip
max_eval_samples: 400
output_dir: runs/cpu

max_steps: 360
per_device_train_batch_size: 8
per_device_eval_batch_size: 16
learning_rate: 2.0e-4
adam_beta2: 0.98
warmup_steps: 20
dropout: 0.0  # No dialogue is seen twice.
swap_rate: 0.5

logging_steps: 20
eval_on_start: true
save_steps: 120
save_total_limit: 1
