"""What one source gives the warm-up, and what of it was left out."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from dart.config import Config, ConfigError
from dart.learn._demonstrations import Demonstration
from dart.store import RunFolder

MAX_DEMONSTRATIONS = 1_000_000


@dataclass
class Collected:
    """One source's demonstrations, as they are read."""

    name: str
    config: Config
    folder: RunFolder
    """Their images are copied here."""
    held_out: Collection[str]
    """The tasks that are only evaluated on."""
    demonstrations: list[Demonstration] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    """How many were left out, by the words that follow that number."""
    problems: list[str] = field(default_factory=list)
    """Why some episodes cannot be read."""

    def add(self, demonstration: Demonstration) -> None:
        """Take one more, within the limit."""
        if len(self.demonstrations) == MAX_DEMONSTRATIONS:
            raise ConfigError(
                f"{self.name}: has over the limit of {MAX_DEMONSTRATIONS:,} replies. "
                "Take a sample of it."
            )
        self.demonstrations.append(demonstration)

    def admits_task(self, *names: object) -> bool:
        """Tell whether a task with one of these names may be trained on, and count it if not."""
        ids = [str(name).strip() for name in names if isinstance(name, str | int)]
        if any(id in self.held_out for id in ids):
            self.left_out["of tasks that are held out"] += 1
            return False
        return True

    def describe(self) -> str:
        """What the source gave, for the user."""
        count = len(self.demonstrations)
        replies = "1 reply" if count == 1 else f"{count:,} replies"
        return f"The warm-up has {replies} from {self.name}.{self.describe_losses()}"

    def describe_losses(self) -> str:
        """What was left out, as sentences that each begin with a space."""
        text = ""
        if self.left_out:
            counts = (f"{count:,} {reason}" for reason, count in self.left_out.items())
            text += f" Left out: {', '.join(counts)}."
        if self.problems:
            text += f" {len(self.problems):,} cannot be read, such as {self.problems[0]}"
        return text
