"""The learner process."""

import anyio

from dart.actors import serve_parent
from dart.learn._requests import Load, Request
from dart.learn._trainer import Trainer


class _Learner:
    _trainer: Trainer

    async def handle(self, request: Request) -> object:
        """Blocks the loop, since the parent asks one thing at a time."""
        if isinstance(request, Load):
            self._trainer = Trainer(request)
            return True
        return self._trainer.update(request)


if __name__ == "__main__":
    anyio.run(serve_parent, Request, _Learner().handle)
