"""The calculator, as an MCP server on standard input and output."""

from mcp.server import MCPServer

from dart.calculator._arithmetic import evaluate, to_text

server = MCPServer("calculator", log_level="ERROR")


@server.tool(structured_output=False)
def calculate(expression: str) -> str:
    """Evaluates arithmetic."""
    try:
        return to_text(evaluate(expression))
    except ValueError as error:
        return f"Error: {error}"


server.run()
