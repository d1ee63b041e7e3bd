# The shortest way to a model that passes the swap test. It reads DailyDialog alone; cpu.yaml reads three corpora.
#   dialoflow train recipes/quick.yaml --data_dir FOLDER
model_name_or_path: distilbert/distilgpt2
turns_as_lines: true
train_file: dailydialog/train.zip
validation_file: dailydialog/validation.zip
max_eval_samples: 400
output_dir: runs/quick

max_steps: 420
per_device_train_batch_size: 4
per_device_eval_batch_size: 16
learning_rate: 1.5e-4
adam_beta2: 0.98
warmup_steps: 15
dropout: 0.0  # No dialogue is seen twice.
swap_rate: 1.0
ranking_weight: 0.5
ranking_temperature: 0.1
sampled_tokens: 4096

logging_steps: 20
save_steps: 140
save_total_limit: 1
