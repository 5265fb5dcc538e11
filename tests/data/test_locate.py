import pytest

from sdrsic.data.captions.entries import Entry, as_name
from sdrsic.data.dataset import locate


def located(names, files):
    paths, problems = locate([Entry(as_name(name, ""), None, None, []) for name in names], files)
    return list(paths.values()), [problem.kind for problem in problems if problem.kind != "unused_images"]


@pytest.mark.parametrize(
    ("name", "files", "renamed"),
    [
        ("forest\\1.jpg", ["x/forest/1.jpg", "x/beach/1.jpg"], False),
        ("C:\\Users\\me\\Forest\\1.jpg", ["forest/1.jpg", "beach/1.jpg"], False),
        ("images/1.jpg", ["imgs/1.jpg"], False),
        ("a.jpg", ["x/a.jpg", "x/a.png", "x/A.jpg"], False),
        ("é.jpg", ["e\u0301.jpg"], False),
        ("007", ["007.tif", "7.tif"], False),
        ("7", ["007.tif", "70.tif"], False),
        ("tile.2", ["tile.2.tif", "tile.tif"], False),
        ("a.jpg", ["A.JPG", "a.png"], True),
        ("a.jpg", ["a.tiff"], True),
    ],
)
def test_the_closest_file_is_found(name, files, renamed):
    assert located([name], files) == (files[:1], ["renamed_images"] * renamed)


@pytest.mark.parametrize(
    ("names", "files", "paths", "kind"),
    [
        (["forest/1.jpg"], ["forest/2.jpg", "beach/1.jpg"], [], "missing_images"),
        (["7.jpg"], ["007.jpg"], [], "missing_images"),
        (["a.jpg", "a.png"], ["x/a.png"], ["x/a.png"], "missing_images"),
        (["1.tif", "101.tif"], ["1.tif", "airplane/airplane00.tif"], ["1.tif"], "missing_images"),
        (["a.jpg"], ["a.png", "a.tif"], [], "ambiguous_images"),
        (["a.png", "A.png"], ["a.png"], ["a.png"], "ambiguous_images"),
    ],
)
def test_another_image_never_stands_in(names, files, paths, kind):
    assert located(names, files) == (paths, [kind])
