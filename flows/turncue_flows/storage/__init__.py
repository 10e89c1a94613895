"""Files: the workdir, its copy in S3, and datasets in DVC."""
