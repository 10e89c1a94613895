import socket

from support.commands import environment, turncue


def test_a_healthy_machine_passes_and_nothing_is_written(tmp_path):
    done = turncue("doctor", cwd=tmp_path)
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (0, "", [])
    assert "train     ok" in done.stdout


def test_each_thing_that_is_down_is_named(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        keys = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
        env = environment(RAY_ADDRESS=url, MLFLOW_TRACKING_URI=url, AWS_ENDPOINT_URL=url, **keys)
        done = turncue("doctor", "--storage", "s3://bucket", "--model", "gone", env=env, cwd=tmp_path)
    assert done.returncode == 1
    failed = [line.split()[0] for line in done.stdout.splitlines() if line.split()[1] == "failed"]
    assert failed == ["model", "cluster", "storage", "MLflow"]
