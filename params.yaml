# What `dvc repro` passes to `turncue run`, such as: small --data calls/ --set train.epochs=4
arguments: quickstart
