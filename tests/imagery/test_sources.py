"""Mosaics, URLs and the files beside a raster. Every address here is that of the tests' own server."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from rasterio.vrt import WarpedVRT

from sdrsic.imagery.images import open_rgb
from sdrsic.imagery.sources import TRUST, content_hash
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import sha256
from tests.imagery.rasters import UTM, noise, write_raster
from tests.imagery.server import serving

GREY = noise(8, 8)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("sources") / "served") as started:
        yield started


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_raster("a.tif", GREY, **UTM)


def mosaic(path, *sources, band="", more=""):
    """The sources, side by side."""
    size = 'yOff="0" xSize="8" ySize="8"'
    parts = "".join(
        f'<SimpleSource><SourceFilename relativeToVRT="1">{source}</SourceFilename>'
        f'<SrcRect xOff="0" {size}/><DstRect xOff="{8 * place}" {size}/></SimpleSource>'
        for place, source in enumerate(sources)
    )
    Path(path).write_text(
        f'<VRTDataset rasterXSize="{8 * len(sources)}" rasterYSize="8">'
        f'<VRTRasterBand dataType="Byte" band="1" {band}>{more}{parts}</VRTRasterBand></VRTDataset>'
    )
    return Path(path)


def grey(path):
    return np.asarray(open_rgb(path))[..., 0]


def test_a_mosaic_of_jpeg_2000_and_another_mosaic_is_read():
    Path("sub").mkdir()
    write_raster("sub/b.jp2", GREY.T, driver="JP2OpenJPEG", reversible=True, quality=100)
    mosaic("inner.vrt", "a.tif")
    assert np.array_equal(grey("sub/b.jp2"), GREY.T)
    assert np.array_equal(grey(mosaic("sub/all.vrt", "b.jp2", "../inner.vrt")), np.hstack([GREY.T, GREY]))


def test_a_warped_vrt_is_read():
    with rasterio.open("a.tif") as source, WarpedVRT(source) as warped:
        rasterio.shutil.copy(warped, "warped.vrt", driver="VRT")
    assert np.array_equal(grey("warped.vrt"), GREY)


def test_a_broken_mosaic_is_refused():
    with pytest.raises(SdrsicError, match=r"needs 'gone\.tif', which does not exist"):
        grey(mosaic("gap.vrt", "a.tif", "gone.tif"))
    with pytest.raises(SdrsicError, match=r"loop\.vrt cannot be read"):
        grey(mosaic("loop.vrt", "loop.vrt"))


@pytest.mark.parametrize("prefix", ["", "/vsicurl/", "vrt://"])
@pytest.mark.parametrize("way", ["named", "nested", "mask", "overview", "tag", "tag of a source", "service"])
def test_only_local_files_are_reached(server, way, prefix):
    url, before, given = f"{prefix}{server.url}/far.tif", server.requests(), "a.tif"
    if way in ("named", "nested"):
        given = mosaic("far.vrt", url) if way == "named" else mosaic("near.vrt", mosaic("far.png", url))
    elif way in ("mask", "overview"):
        mosaic("a.tif.msk" if way == "mask" else "a.tif.ovr", url)
    elif way == "service":
        Path("tiles.xml").write_text(f"<GDAL_WMTS><GetCapabilitiesUrl>{url}</GetCapabilitiesUrl></GDAL_WMTS>")
        given = mosaic("near.vrt", "tiles.xml")
    else:
        tag = f'<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">{url}</MDI></Metadata>'
        Path("a.tif.aux.xml").write_text(f"<PAMDataset>{tag}</PAMDataset>")
        given = given if way == "tag" else mosaic("near.vrt", "a.tif")
    with pytest.raises(SdrsicError, match=f"If you trust it, set {TRUST}=1"):
        grey(given)
    assert server.requests() == before


def test_a_url_is_read_and_a_mosaic_of_urls_once_it_is_trusted(server, monkeypatch):
    write_raster(server.folder / "b.tif", GREY)
    mosaic(server.folder / "b.vrt", "b.tif")
    assert np.array_equal(grey(f"{server.url}/b.tif"), GREY)
    with pytest.raises(SdrsicError, match=r"b\.vrt cannot be read"):
        grey(f"{server.url}/b.vrt")
    monkeypatch.setenv(TRUST, "1")
    assert np.array_equal(grey(f"{server.url}/b.vrt"), GREY)
    assert np.array_equal(grey(mosaic("far.vrt", f"/vsicurl/{server.url}/b.tif")), GREY)


def test_python_is_never_run(monkeypatch):
    monkeypatch.setenv(TRUST, "1")
    monkeypatch.setenv("GDAL_VRT_ENABLE_PYTHON", "YES")
    code = (
        "<PixelFunctionType>f</PixelFunctionType><PixelFunctionLanguage>Python</PixelFunctionLanguage>"
        "<PixelFunctionCode>def f(*_, **__): pass</PixelFunctionCode>"
    )
    with pytest.raises(SdrsicError, match="holds Python code"):
        grey(mosaic("code.vrt", "a.tif", band='subClass="VRTDerivedRasterBand"', more=code))


def test_damaged_tags_beside_a_file_are_not_passed_over():
    Path("a.tif.aux.xml").write_text("<PAMDataset><PAMRasterBand")
    with pytest.raises(SdrsicError, match=r"a\.tif\.aux\.xml cannot be read"):
        grey("a.tif")


def test_an_images_hash_covers_the_files_that_change_its_pixels_and_no_others():
    path, tags = Path("a.tif"), '<PAMDataset><PAMRasterBand band="1">{}</PAMRasterBand></PAMDataset>'
    Path("a.tif.aux.xml").write_text(tags.format('<Metadata><MDI key="STATISTICS_MEAN">9</MDI></Metadata>'))
    write_raster("a.tif.ovr", GREY[::2, ::2])
    assert content_hash(path) == sha256(path)
    hashes = [content_hash(path), content_hash(mosaic("a.vrt", "a.tif"))]
    Path("a.tif.aux.xml").write_text(tags.format("<NoDataValue>9</NoDataValue>"))
    hashes += [content_hash(path), content_hash(Path("a.vrt"))]
    write_raster("a.tif.msk", GREY)
    assert len({*hashes, content_hash(path)}) == 5
