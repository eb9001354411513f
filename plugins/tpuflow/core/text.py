"""Text that people and jobs write."""

import io

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
#: No braces, as Airflow would render them.
MAIL_ADDRESS = r"[\w.+'=%&-]{1,64}@[\w.-]{1,255}"


class JobOutput(str):
    """Marks a log message as lines that a job printed, as opposed to one of tpuflow's own."""


def decode(data: bytes, errors: str = "strict") -> str:
    """Return the text with Unix line ends. It may be in Unicode, or in Windows-1252."""
    encoding = encoding_of(data, (*UNICODE, "cp1252"))
    return io.TextIOWrapper(io.BytesIO(data), encoding, errors).read()


def encoding_of(data: bytes, candidates: tuple[str, ...]) -> str:
    import chardet  # Most commands and tasks read no file.

    found = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=candidates, no_match_encoding="utf-8"
    )
    # chardet names none for what it takes to be binary, such as a short text with an ESC in it.
    return found["encoding"] or "utf-8"
