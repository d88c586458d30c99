"""Validated settings of the stages that open a source."""

from typing import Annotated, Any

from pydantic import AfterValidator


def _one_character(delimiter: str | None) -> str | None:
    delimiter = "\t" if delimiter == r"\t" else delimiter
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n\0'):
        raise ValueError("give one character of ASCII, other than a quote or a line break")
    return delimiter


def _filesystem(filesystem: Any) -> Any:
    if filesystem is None or hasattr(filesystem, "get_file_info") or hasattr(filesystem, "ls"):
        return filesystem
    raise ValueError("give a pyarrow or fsspec filesystem object, or put its scheme in a URL")


Delimiter = Annotated[str | None, AfterValidator(_one_character)]
Filesystem = Annotated[Any, AfterValidator(_filesystem)]
