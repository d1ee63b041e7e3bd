# A third of DailyDialog for each system of the paper's comparison: a budget for a CPU. See docs/evaluation.md.
#   dialoflow experiments recipes/experiments.yaml --data_dir FOLDER --meteor
model_name_or_path: distilbert/distilgpt2
train_file: dailydialog/train.zip
validation_file: dailydialog/validation.zip
exclude_file: dailydialog/test.zip
output_dir: runs/experiments
max_eval_samples: 400

max_steps: 1000
per_device_train_batch_size: 4
per_device_eval_batch_size: 16
learning_rate: 1.5e-4
adam_beta2: 0.98
warmup_steps: 50
dropout: 0.0  # No dialogue is seen twice.
swap_rate: 0.5

save_steps: 250
save_total_limit: 1
