# DailyDialog fine-tuning with the batch, rate and dialogue length of the authors' script. The epochs are our choice.
#   dialoflow train recipes/finetune_dailydialog.yaml --model_name_or_path PRETRAINED --data_dir FOLDER
objective: paper
train_file: dailydialog/train.zip
validation_file: dailydialog/validation.zip
output_dir: runs/dailydialog

num_train_epochs: 10
per_device_train_batch_size: 16
gradient_accumulation_steps: 4  # 64 dialogues on one device
learning_rate: 1.0e-5
new_layer_rate_factor: 1
max_length: 600

eval_strategy: epoch
save_strategy: epoch
save_total_limit: 2
load_best_model_at_end: true
