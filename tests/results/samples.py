"""Rows with every kind of column."""


def square(west, south, side=0.001):
    east, north = round(west + side, 7), round(south + side, 7)
    return {
        "type": "Polygon",
        "coordinates": [[[west, north], [west, south], [east, south], [east, north], [west, north]]],
    }


ROWS = [
    {
        "image": "=città/a.tif",
        **{"x": 1024, "y": 0, "width": 224, "height": 224, "date": "2020-06-25", "score": -0.25, "label": True},
        **{
            "caption": 'A café, "open"; beside a road.',
            "confidence": 0.875,
            "tags": {"trees": 0.98, "bare ground": 0.7},
        },
        **{"topic": 3, "words": ["cars", "road"], "owner": "-5", "geometry": square(-117.7, 34.1)},
    },
    {
        "image": "b.png",
        "caption": "",
        "label": False,
        "date": "2016-05-04",
        "owner": None,
        "geometry": square(-117.6, 34.2),
    },
]
UNPLACED = [{name: cell for name, cell in row.items() if name != "geometry"} for row in ROWS]
