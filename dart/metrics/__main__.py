"""A sink's process. Its library may hang or crash here without touching the run."""

from collections.abc import Sequence

import anyio

from dart.actors import serve_parent
from dart.metrics._requests import Open, Point, Request, Write

_AXES = {"warmup/*": "version", "train/*": "version", "eval/*": "version", "rollout/*": "episode"}


class _TensorBoard:
    def __init__(self, request: Open) -> None:
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self._writer = EventFileWriter(f"{request.folder}/tensorboard")

    def write(self, points: Sequence[Point]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.proto.summary_pb2 import Summary

        for point in points:
            values = [Summary.Value(tag=tag, simple_value=y) for tag, y in point.values.items()]
            event = Event(wall_time=point.time, step=point.step, summary=Summary(value=values))
            self._writer.add_event(event)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


class _Wandb:
    def __init__(self, request: Open) -> None:
        import wandb

        self._run = wandb.init(
            project=request.settings["metrics"]["wandb"],
            id=request.run_id,
            name=request.run_name,
            resume="allow",
            dir=request.folder,
            config=request.settings,
            # Its metadata would hold this process's command line, and nothing of the run.
            settings=wandb.Settings(console="off", save_code=False, x_disable_meta=True),
        )
        # Its own steps may only rise, and an evaluation ends after later updates.
        for names, axis in _AXES.items():
            self._run.define_metric(names, step_metric=axis)

    def write(self, points: Sequence[Point]) -> None:
        for point in points:
            self._run.log({point.axis: point.step, **point.values})

    def close(self) -> None:
        self._run.finish()


class _Process:
    _sink: _TensorBoard | _Wandb

    async def handle(self, request: Request) -> bool:
        """Blocks the loop, since the parent asks one thing at a time."""
        if isinstance(request, Open):
            self._sink = _TensorBoard(request) if request.sink == "tensorboard" else _Wandb(request)
        elif isinstance(request, Write):
            self._sink.write(request.points)
        else:
            self._sink.close()
        return True


if __name__ == "__main__":
    anyio.run(serve_parent, Request, _Process().handle)
