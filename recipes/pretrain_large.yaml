# The paper's pre-training of its large model, on the output of `dialoflow reddit`. See docs/pretraining.md.
#   accelerate launch --config_file recipes/accelerate/fsdp.yaml train.py recipes/pretrain_large.yaml --data_dir FOLDER --max_steps N
# The paper trains for 2 epochs: N is 2 x the training dialogues of _report.json / 1024.
model_name_or_path: openai-community/gpt2-large
objective: paper  # On a smaller budget than the paper's, pass --objective contrastive.
train_file: train
validation_file: validation
streaming: true
output_dir: runs/large

per_device_train_batch_size: 32  # x accumulation x 8 GPUs = 1,024 dialogues
gradient_accumulation_steps: 4
learning_rate: 1.0e-4
new_layer_rate_factor: 1
warmup_steps: 12000
weight_decay: 0.01
attention_dropout: 0.0  # Not the paper's: the variable-length flash kernel has no dropout.

eval_strategy: steps
eval_steps: 2000
save_steps: 2000
save_total_limit: 3
