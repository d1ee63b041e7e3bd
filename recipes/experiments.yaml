# Three epochs of DailyDialog for each system of the paper's comparison. See docs/evaluation.md.
#   dialoflow experiments recipes/experiments.yaml --data_dir FOLDER --meteor
model_name_or_path: openai-community/gpt2
train_file: dailydialog/train.zip
validation_file: dailydialog/validation.zip
exclude_file: dailydialog/test.zip
output_dir: runs/experiments

num_train_epochs: 3
per_device_train_batch_size: 32
per_device_eval_batch_size: 32
learning_rate: 2.0e-4
adam_beta2: 0.98
warmup_steps: 50
dropout: 0.1
attention_dropout: 0.0
swap_rate: 0.5

save_steps: 500
save_total_limit: 1
