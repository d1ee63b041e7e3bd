# A Flow head on a frozen chat model. Nearly all the time goes to its states, once. See docs/backbones.md.
#   dialoflow train recipes/head_smollm2.yaml --data_dir FOLDER
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
train_file: dailydialog/train.zip
validation_file: dailydialog/validation.zip
max_train_samples: 768
max_eval_samples: 500
output_dir: runs/head-smollm2
save_total_limit: 1
