# One epoch of DailyDialog for each system of the paper's comparison. See docs/evaluation.md.
#   dialoflow experiments recipes/experiments.yaml --data_dir FOLDER --meteor
model_name_or_path: distilbert/distilgpt2
train_file: dailydialog/train.zip
validation_file: dailydialog/validation.zip
exclude_file: dailydialog/test.zip
output_dir: runs/experiments

num_train_epochs: 1
per_device_train_batch_size: 8
per_device_eval_batch_size: 16
learning_rate: 2.0e-4
adam_beta2: 0.98
warmup_steps: 50
dropout: 0.0  # No dialogue is seen twice.
swap_rate: 0.5

save_steps: 100
save_total_limit: 2
