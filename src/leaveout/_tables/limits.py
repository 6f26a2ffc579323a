"""The stated limits on input, and the refusal when one is passed."""

MAX_COLUMNS = 100_000
MAX_LEVELS = 2_000
MAX_CELL_CHARACTERS = 131_072  # Also the standard library's limit on a CSV field.
MAX_LINE_CHARACTERS = 16_000_000
MAX_WORKBOOK_BYTES = 2 * 10**9
MAX_SHEET_CELLS = 100_000_000
# Compressed text may unpack to the larger of these: a size, or a multiple of the packed size.
UNPACKED_BYTES_ALWAYS_ALLOWED = 256 * 10**6
MAX_UNPACKED_RATIO = 200

# Not a refusal: a table whose cells take more than this is read block by block.
IN_MEMORY_BYTES = 256 * 10**6


def check(found: int, limit: int, what: str, advice: str = "") -> None:
    """Refuse when `found` is past `limit`; `what` names the thing counted."""
    if found > limit:
        raise ValueError(f"{what}: {found:,} is past the limit of {limit:,}. {advice}".rstrip())
