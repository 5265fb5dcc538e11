import subprocess
from pathlib import Path

from scripts.unrecorded import main


def test_a_run_leaves_tracked_results_as_they_were_and_the_next_sees_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("metrics").mkdir()
    for name in ("dvc.lock", "params.yaml", "metrics/summary.json"):
        Path(name).write_text("recorded ")
    for command in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "One"]):
        subprocess.run(["git", *command], check=True, capture_output=True)
    run = ["sh", "-c", "printf 'run ' >> dvc.lock; cp dvc.lock seen; rm metrics/summary.json; exit 3"]
    assert [main(run), main(run)] == [3, 3]
    assert Path("seen").read_text() == "recorded run run "
    assert Path("dvc.lock").read_text() == Path("metrics/summary.json").read_text() == "recorded "

    Path("params.yaml").write_text("edited")
    main(run)
    assert Path("dvc.lock").read_text() == "recorded run run run "
