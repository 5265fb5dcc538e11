from concurrent.futures import ThreadPoolExecutor

from sdrsic.runtime.files import atomic, write_text


def test_two_threads_may_write_one_file_and_the_last_wins(tmp_path):
    path = tmp_path / "a.txt"
    with atomic(path) as scratch, ThreadPoolExecutor(1) as other:
        scratch.write_text("last")
        other.submit(write_text, path, "first").result()
        assert path.read_text() == "first"
    assert path.read_text() == "last" and list(tmp_path.iterdir()) == [path]
