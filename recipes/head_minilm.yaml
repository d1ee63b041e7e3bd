# A Flow head on a frozen sentence encoder. See docs/backbones.md.
#   dialoflow train recipes/head_minilm.yaml --data_dir FOLDER
model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
train_file: dailydialog/train.zip
validation_file: dailydialog/validation.zip
max_train_samples: 6000
output_dir: runs/head-minilm
save_total_limit: 1
