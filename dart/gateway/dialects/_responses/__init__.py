"""OpenAI's Responses, without stored state."""

from dart._support.serving import Response
from dart.gateway.dialects._dialect import Ask, Dialect, Json
from dart.gateway.dialects._responses._input import read_input
from dart.gateway.dialects._responses._output import write_output
from dart.records import Step


class Responses(Dialect):
    """The dialect of `/v1/responses`."""

    name = "Responses"

    def read(self, body: Json) -> Ask:
        """Read a Responses request."""
        return read_input(body)

    def reply(self, step: Step, ask: Ask) -> Response:
        """Return a step as a response, or as its events."""
        return write_output(step, ask)
