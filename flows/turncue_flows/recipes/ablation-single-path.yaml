description: Trained only along the labelled path, as in the paper.
extends: ablation
train: {single_path: true}
