import gzip

import numpy as np
import pytest

from sdrsic.formats.vocabulary import END, UNKNOWN
from sdrsic.runtime.errors import SdrsicError
from sdrsic.training.pretraining import find_corpus, load_corpus, read_pairs


def files(folder, source, target):
    (folder / "s.txt").write_bytes(source)
    (folder / "t.txt").write_bytes(target)
    return folder / "s.txt", folder / "t.txt"


def test_ids_go_by_frequency_and_rare_words_keep_their_own(tmp_path):
    corpus = load_corpus(files(tmp_path, b"x b b <unk> cut\nb a a y\n", b"x b .\na y b b b\n"), 6, 4, 3)
    assert corpus.vocabulary.words[4:] == ["b", "a"]
    assert corpus.sources.padded(np.arange(2)).tolist() == [[6, 4, 4, UNKNOWN], [4, 5, 5, 7]]
    assert corpus.targets.padded(np.arange(2)).tolist() == [[6, 4, END], [5, 7, 4]]


def test_byte_order_mark_crlf_capitals_and_empty_lines(tmp_path):
    pairs = read_pairs(files(tmp_path, b"\xef\xbb\xbfA b\r\n\r\nc\rd\r\n\r\n", b"A\nlost\nc"))
    assert list(pairs) == [(["a", "b"], ["a"]), (["c", "d"], ["c"])]


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [(b"a\nb\n", b"a\n", r"t\.txt ends before line 2"), (b"caf\xe9\n", b"a\n", "not UTF-8"), (b"", b"", "no pair")],
)
def test_bad_files_are_named(tmp_path, source, target, message):
    with pytest.raises(SdrsicError, match=message):
        list(read_pairs(files(tmp_path, source, target)))


def test_gzipped_org_data_layout(tmp_path):
    with pytest.raises(SdrsicError, match=r"needs train\.article\.txt"):
        find_corpus(tmp_path)
    (tmp_path / "org_data").mkdir()
    for name in ("train.src", "train.tgt", "dev.src", "dev.tgt"):
        (tmp_path / "org_data" / f"{name}.txt.gz").write_bytes(gzip.compress(name.encode()))
    found = find_corpus(tmp_path)
    assert list(read_pairs(found["val"])) == [(["dev.src"], ["dev.tgt"])]
    found["train"][0].write_bytes(gzip.compress(b"cut short")[:-5])
    with pytest.raises(SdrsicError, match="is damaged"):
        list(read_pairs(found["train"]))
