# The default scorer's head. `python -m recipes.scorer` writes these files and runs this.
model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
model_revision: 1110a243fdf4706b3f48f1d95db1a4f5529b4d41
train_file: train
validation_file: validation
output_dir: runs/scorer/head
max_eval_samples: 1500
num_train_epochs: 5
save_total_limit: 1
