# The paper's pre-training of its medium model, on the output of `dialoflow reddit`. See docs/pretraining.md.
#   accelerate launch --config_file recipes/accelerate/ddp.yaml train.py recipes/pretrain_medium.yaml --data_dir FOLDER --max_steps N
# The paper trains for 4 epochs: N is 4 x the training dialogues of _report.json / 1024.
model_name_or_path: openai-community/gpt2-medium
objective: paper  # On a smaller budget than the paper's, pass --objective contrastive.
train_file: train
validation_file: validation
streaming: true
output_dir: runs/medium

per_device_train_batch_size: 64  # x accumulation x 8 GPUs = 1,024 dialogues
gradient_accumulation_steps: 2
learning_rate: 2.0e-4
new_layer_rate_factor: 1
warmup_steps: 12000
weight_decay: 0.01
attention_dropout: 0.0  # Not the paper's: the variable-length flash kernel has no dropout.

eval_strategy: steps
eval_steps: 2000
save_steps: 2000
save_total_limit: 3
