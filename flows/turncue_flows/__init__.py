"""The platform around the detector: Ray, DVC and MLflow wiring, the server and the command line."""
