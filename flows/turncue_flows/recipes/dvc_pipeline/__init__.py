"""The flow as a DVC pipeline: `dvc.yaml` and `params.yaml`, and what each of their stages leaves."""
