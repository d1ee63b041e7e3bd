# The README's demo. 80 dialogues are enough to learn the format, and far too few for a Flow score.
model_name_or_path: distilbert/distilgpt2
train_file: demo/dialogues.jsonl
validation_split_percentage: 20
output_dir: runs/demo
overwrite_output_dir: true

num_train_epochs: 5
per_device_train_batch_size: 8
learning_rate: 2.0e-4
swap_rate: 1.0
logging_steps: 10
save_strategy: "no"
