"""The choices that settle what is ambiguous in a folder's annotations."""

from typing import Literal

from pydantic import Field, field_validator

from sdrsic.core.params import Settings


class ReadOptions(Settings):
    annotations: list[str] = []  # files or patterns, relative to the folder
    image_column: str | None = None
    caption_columns: list[str] = []
    caption_separator: str | None = Field(default=None, min_length=1)  # or `newline`, or `none`
    sheet: str | None = None
    encoding: str | None = None
    split: Literal["auto", "fill", "new"] = "auto"
    group_by: str | None = None

    @field_validator("encoding")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except (LookupError, ValueError):
            raise ValueError("it should be a text encoding, such as cp1251 or gbk") from None
        return name
