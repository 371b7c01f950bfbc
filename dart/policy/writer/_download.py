"""In the writer's process: a download from the Hub, which can be asked how far it has come."""

import threading
from typing import Any

from dart.policy.writer import Downloaded

_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "*.safetensors"]
_OTHER_FORMATS = ["*/*", "consolidated*"]


class ModelDownload:
    """It runs on a thread, from the moment that it is made."""

    def __init__(self, model: str) -> None:
        self._bars: list[Any] = []
        self._problem = ""
        self._thread = threading.Thread(target=self._run, args=[model], daemon=True)
        self._thread.start()

    def progress(self, wait: float) -> Downloaded:
        """How far it has come after `wait` more seconds, or at its end."""
        self._thread.join(wait)
        of_bytes = [bar for bar in self._bars if bar.unit == "B"]
        return Downloaded(
            done=max((int(bar.n) for bar in of_bytes), default=0),
            total=max((int(bar.total or 0) for bar in of_bytes), default=0),
            has_ended=not self._thread.is_alive(),
            problem=self._problem,
        )

    def _run(self, model: str) -> None:
        import huggingface_hub
        from tqdm import tqdm

        bars = self._bars

        class Counting(tqdm):  # type: ignore[misc]
            def __init__(self, *args: Any, **keywords: Any) -> None:
                keywords.pop("name", None)  # only the Hub's own bars know it
                super().__init__(*args, **keywords | {"disable": False, "mininterval": 30})
                bars.append(self)

        try:
            huggingface_hub.snapshot_download(
                model, allow_patterns=_FILES, ignore_patterns=_OTHER_FORMATS, tqdm_class=Counting
            )
        except Exception as error:  # noqa: BLE001 - the parent gets it as data
            self._problem = f"{type(error).__name__}: {error}".splitlines()[0]
