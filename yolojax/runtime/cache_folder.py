"""Where compiled steps and downloads are kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Raises `RuntimeError` if there is no home folder."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "yolojax"
