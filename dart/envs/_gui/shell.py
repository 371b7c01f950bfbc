"""A model's shell command, as a script that runs it in the VM and always comes to an end."""

import base64

MAX_SECONDS = 60
_KEPT_BYTES = 16_384
_MAX_BYTES = 2**24

# The output goes to a file, since a pipe would wait for programs left in the background.
_SCRIPT = """
import base64, os, signal, subprocess, sys, tempfile, time
command = base64.b64decode(sys.argv[1])
seconds, kept, most = float(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
with tempfile.TemporaryFile() as file:
    shell = subprocess.Popen(
        [b"bash", b"-c", command], stdin=subprocess.DEVNULL, stdout=file, stderr=file,
        cwd=os.path.expanduser("~"), start_new_session=True,
    )
    end = time.monotonic() + seconds
    note = ""
    while not note and shell.poll() is None:
        time.sleep(0.02)
        if time.monotonic() > end:
            note = "[stopped after %g s]" % seconds
        elif os.fstat(file.fileno()).st_size > most:
            note = "[stopped for printing too much]"
    if note:
        os.killpg(shell.pid, signal.SIGKILL)
    elif shell.returncode:
        note = "[exit code %d]" % shell.returncode
    size = os.fstat(file.fileno()).st_size
    output = os.pread(file.fileno(), kept, 0)
    output += os.pread(file.fileno(), kept, max(kept, size - kept))
print(base64.b64encode(output.rstrip(b"\\n") + b"\\n" + note.encode()).decode())
"""


def shell_command(command: str, seconds: float) -> list[str]:
    """Return the guest's command. The model's text and its output both travel as base64."""
    encoded = base64.b64encode(command.replace("\0", "").encode(errors="replace")).decode()
    return ["python", "-c", _SCRIPT, encoded, str(seconds), str(_KEPT_BYTES), str(_MAX_BYTES)]


def shell_output(printed: str) -> str:
    """Return what the command printed, with a last line if it failed or was stopped."""
    return base64.b64decode(printed).decode(errors="replace").strip("\n")
