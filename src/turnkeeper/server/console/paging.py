"""The pages of a long list."""

PAGE_SIZE = 50


def clamp_page(page: int, total: int) -> int:
    """Return the page, or the last one if a list of `total` rows ends before it."""
    return max(min(page, -(-total // PAGE_SIZE)), 1)
