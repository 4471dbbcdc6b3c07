"""A model's files, in a folder or on Hugging Face."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tinsmith.errors import DownloadError, ModelError


@dataclass(frozen=True)
class Files:
    """With a `revision`, `origin` is a repository. Without, it is a folder."""

    origin: str
    revision: str | None = None

    def __str__(self) -> str:
        return f"{self.origin}@{self.revision}" if self.revision else Path(self.origin).resolve().name

    def path(self, name: str) -> Path:
        if self.revision:
            return self._downloaded(name)
        if not (path := Path(self.origin, name)).is_file():
            raise ModelError(f"it has no {name}")
        return path

    def text(self, name: str) -> str:
        try:
            return self.path(name).read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise ModelError(f"its {name} is not UTF-8 text") from None

    def json(self, name: str) -> Any:
        text = self.text(name)
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ModelError(f"its {name} is not JSON ({error})") from None

    def _downloaded(self, name: str) -> Path:
        from huggingface_hub import constants

        # The cache's documented layout. The hub's own look-up takes a fifth of a warm start to import.
        folder = "--".join(["models", *self.origin.split("/")])
        if (cached := Path(constants.HF_HUB_CACHE, folder, "snapshots", str(self.revision), name)).is_file():
            return cached
        from huggingface_hub import hf_hub_download

        from tinsmith.models.pretrained import download_failure

        logging.getLogger(__name__).info("Fetching %s of %s from Hugging Face", name, self.origin)
        try:
            return Path(hf_hub_download(self.origin, name, revision=self.revision))
        except Exception as error:  # Those of the hub's HTTP and Xet clients come through as they are.
            raise DownloadError(
                f"Could not download {name} of {self.origin}: {download_failure(error)}. Try again later, or save "
                f"https://huggingface.co/{self.origin} in a folder and give that as the model."
            ) from error
